"""Files and folders that appear whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp


@contextmanager
def atomically(destination: Path) -> Iterator[Path]:
    """Yield a path to create. It is synced and takes the place of `destination` only if the block succeeds."""
    scratch = Path(mkdtemp(prefix=f".{destination.name}.", dir=destination.parent))
    staged, previous = scratch / "new", scratch / "previous"
    try:
        yield staged
        for path in (*staged.rglob("*"), staged):
            _sync(path)
        if destination.is_dir():
            destination.rename(previous)  # A rename cannot replace a folder that has content.
        staged.replace(destination)
        _sync(destination.parent)
    finally:
        if previous.exists() and not destination.exists():
            previous.rename(destination)
        shutil.rmtree(scratch)


def _sync(path: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
