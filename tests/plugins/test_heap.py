import json
import platform

import pytest

from support import command


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_freed_memory_is_kept_inside_and_given_back_after_the_outermost_block():
    code = """
import psutil
from zoo_plugins.backends.cpu import heap
def left_by_a_large_block():
    len(b"1" * (128 << 20))
    return (psutil.Process().memory_info().rss - before) >> 20
before = psutil.Process().memory_info().rss
with heap.kept():
    with heap.kept():
        pass
    inside = left_by_a_large_block()
print([inside, left_by_a_large_block()])"""
    inside, after = json.loads(command(code=code).stdout)
    assert inside > 120
    assert after < 16
