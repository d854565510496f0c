"""Examples kept on disk between runs, in a folder that only the user can read."""

import errno
import json
import logging
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from zoo.checkpoint.atomic import atomically
from zoo.data import Dataset
from zoo.errors import ZooError

log = logging.getLogger(__name__)

_DEFAULT_GB = "20"
# An entry, its lock, and the scratch folder of a writer.
_OWN = re.compile(r"\.?([0-9a-f]{40})(\..+)?")


def stored(key: object, write: Callable[[IO[bytes]], None]) -> Dataset:
    """What `write` makes. It is called only if no entry has this JSON key, and by one process at a time.

    With the key None, nothing is kept.
    """
    folder, limit = _folder(), _limit()
    with _space(folder):
        if key is None or folder is None:
            with TemporaryFile(dir=folder) as file:
                write(file)
                return Dataset.mapped(file)
        path = folder / sha256(json.dumps(key, sort_keys=True, default=repr).encode()).hexdigest()[:40]
        with FileLock(f"{path}.lock"):
            with suppress(FileNotFoundError, ValueError):  # A damaged entry is made again.
                return _opened(path)
            with atomically(path) as staged, staged.open("wb") as file:
                write(file)
            dataset = _opened(path)
            _trim(folder, limit, spare=path.name)
            return dataset


def code_of(classes: Iterable[type]) -> list[str]:
    """Differs whenever the packages that define these classes do, even under the same version number."""
    packages = {base.__module__.partition(".")[0] for cls in classes for base in cls.__mro__}
    return [_source(package) for package in sorted(packages - sys.stdlib_module_names)]


@cache
def _source(package: str) -> str:
    module = sys.modules.get(package)
    paths = [path for folder in getattr(module, "__path__", ()) for path in sorted(Path(folder).rglob("*.py"))]
    own = getattr(module, "__file__", None)
    return sha256(b"\0".join(path.read_bytes() for path in paths or [Path(own or "")] if path.is_file())).hexdigest()


def _opened(path: Path) -> Dataset:
    with path.open("rb") as file:
        path.touch()  # The time of last use.
        return Dataset.mapped(file)


def _folder() -> Path | None:
    folder = Path(os.environ.get("ZOO_CACHE_DIR") or user_cache_path("zoo")).expanduser() / "examples"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        log.warning(f"Examples are not cached: {error}. Set ZOO_CACHE_DIR to a folder of your own.")
        return None
    return folder


def _limit() -> float:
    text = os.environ.get("ZOO_CACHE_GB") or _DEFAULT_GB
    try:
        return float(text) * 1e9
    except ValueError:
        raise ZooError(f"ZOO_CACHE_GB={text} is not valid. Give a number, such as {_DEFAULT_GB}.") from None


@contextmanager
def _space(folder: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise ZooError(f"No room for the tokenised examples in {folder}. Free some, or set ZOO_CACHE_DIR.") from None


def _trim(folder: Path, limit: float, spare: str) -> None:
    """Remove the entries past the limit, least recently used first, and whatever killed writers have left."""
    files: dict[str, list[Path]] = {}
    for path in folder.iterdir():
        if match := _OWN.fullmatch(path.name):
            files.setdefault(match[1], []).append(path)
    entries = []
    for name in files:
        with suppress(FileNotFoundError):
            status = (folder / name).stat()
            entries.append((name == spare, status.st_mtime_ns, status.st_size, name))
    total = 0
    for spared, _, size, name in sorted(entries, reverse=True):
        if (total := total + size) <= limit or spared:
            files[name] = [path for path in files[name] if path.name.startswith(".")]
    for name, paths in files.items():
        # Another process may be writing the entry, removing it or, on Windows, reading it.
        with suppress(Timeout, OSError):
            if paths:
                with FileLock(folder / f"{name}.lock", blocking=False):
                    for path in sorted(paths):
                        shutil.rmtree(path) if path.is_dir() else path.unlink()
