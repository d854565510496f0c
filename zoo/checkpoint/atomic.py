"""Files and folders that appear whole or not at all."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from glob import escape
from pathlib import Path
from tempfile import mkdtemp

_SCRATCH = ".{}.zoo-partial-"


@contextmanager
def atomically(destination: Path) -> Iterator[Path]:
    """Yield a path to create. It is synced and takes the place of `destination` only if the block succeeds."""
    recover(destination)
    scratch = Path(mkdtemp(prefix=_SCRATCH.format(destination.name), dir=destination.parent))
    staged = scratch / f"new{destination.suffix}"
    with _held(scratch):
        try:
            yield staged
            for path in (*staged.rglob("*"), staged):
                _sync(path)
            if destination.exists() and (destination.is_dir() or staged.is_dir()):
                destination.rename(scratch / "previous")  # A rename replaces only a file with a file.
            staged.replace(destination)
            _sync(destination.parent)
        finally:
            _clear(scratch, destination)


def recover(destination: Path) -> None:
    """Clear up after writers that were killed. One that was caught between its two renames is undone."""
    for scratch in destination.parent.glob(escape(_SCRATCH.format(destination.name)) + "*"):
        # A live writer holds its scratch folder from before it puts anything there.
        with suppress(BlockingIOError, FileNotFoundError):
            if os.name == "posix" and any(scratch.iterdir()):
                with _held(scratch):
                    _clear(scratch, destination)


def _clear(scratch: Path, destination: Path) -> None:
    if (scratch / "previous").exists() and not destination.exists():
        (scratch / "previous").rename(destination)
    shutil.rmtree(scratch)


@contextmanager
def _held(folder: Path) -> Iterator[None]:
    """A lock that ends with its process, however that ends."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
