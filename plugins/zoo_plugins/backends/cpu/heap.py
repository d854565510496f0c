"""glibc's allocator. By default it unmaps every large tensor, so that each step faults all of its memory in again."""

import ctypes
import mmap
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

# From glibc's malloc.h, and the values that it has once a program has freed a large block.
_M_MXFAST, _M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = 1, -1, -3, -4
_USUAL = {_M_MXFAST: 128, _M_TRIM_THRESHOLD: 64 << 20, _M_MMAP_THRESHOLD: 32 << 20, _M_MMAP_MAX: 65536}
# Small blocks that wait in fast bins would keep the freed tensors on both sides of them from merging.
_KEEPING = {_M_MXFAST: 0, _M_TRIM_THRESHOLD: -1, _M_MMAP_MAX: 0}

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# The allocator belongs to the process, and so does the count of those who want it to keep memory.
_keepers = 0


def keep() -> None:
    """Take every tensor from the heap, in huge pages, and keep what is freed."""
    global _keepers
    _keepers += 1
    if _GLIBC and _keepers == 1:
        for option in _KEEPING.items():
            _GLIBC.mallopt(*option)
        _ask_for_huge_pages(_GLIBC)


@contextmanager
def kept() -> Iterator[None]:
    global _keepers
    keep()
    try:
        yield
    finally:
        _keepers -= 1
        if _GLIBC and not _keepers:
            for option in _USUAL.items():
                _GLIBC.mallopt(*option)
            trim()


def trim() -> None:
    """Give back what is free now."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
        if _keepers:
            _ask_for_huge_pages(_GLIBC)


def _ask_for_huge_pages(glibc: ctypes.CDLL) -> None:
    """The advice holds for a range of addresses, so the heap is first stretched. That takes no memory."""
    glibc.malloc.restype = ctypes.c_void_p
    size = psutil.virtual_memory().available
    if start := glibc.malloc(ctypes.c_size_t(size)):
        glibc.madvise(ctypes.c_void_p(start & -mmap.PAGESIZE), ctypes.c_size_t(size), mmap.MADV_HUGEPAGE)
        glibc.free(ctypes.c_void_p(start))
