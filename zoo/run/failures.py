"""Short messages for a machine that has run out of memory or of disk."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from zoo.errors import ZooError

# Most of torch's failures to allocate, the CPU's among them, are plain RuntimeErrors.
_NO_MEMORY = re.compile(r"out of memory|allocate memory|not enough memory|bad_alloc|ALLOC_FAILED", re.IGNORECASE)


@contextmanager
def explained(out: Path) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise ZooError(f"No room to write in {out}: {error.strerror}. Free some, then run this again.") from None
        if isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)):
            raise ZooError(
                "Out of memory. `zoo plan`, with the same arguments, says which execution settings fit."
            ) from None
        raise
