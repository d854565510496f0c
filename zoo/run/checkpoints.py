"""`out/checkpoints`: folders named `<kind>-<step>`, which appear whole or not at all."""

import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from hashlib import file_digest
from pathlib import Path
from typing import Literal, get_args

from zoo.checkpoint.atomic import atomically

# Training state, the best model so far, the last model while it is evaluated, and a finished run on its way to `out`.
Kind = Literal["step", "best", "last", "done"]
FOLDER, _SUMS = "checkpoints", "SHA256SUMS"
_NAME = rf"({'|'.join(get_args(Kind))})-(\d{{8,}})"


class Checkpoints:
    """Only the run that holds `out` may change them. Whatever else lies in the folder is left alone."""

    def __init__(self, out: Path) -> None:
        self.folder = out / FOLDER

    def path(self, kind: Kind, step: int) -> Path:
        return self.folder / f"{kind}-{step:08}"

    def steps(self, kind: Kind) -> list[int]:
        """Oldest first."""
        matches = (re.fullmatch(_NAME, path.name) for path in self.folder.glob(f"{kind}-*"))
        return sorted(int(match[2]) for match in matches if match)

    def newest(self) -> list[Path]:
        """Of each kind."""
        return [self.path(kind, step) for kind in get_args(Kind) for step in self.steps(kind)[-1:]]

    @contextmanager
    def writing(self, kind: Kind, step: int) -> Iterator[Path]:
        self.folder.mkdir(exist_ok=True)
        with atomically(self.path(kind, step)) as staged:
            staged.mkdir()
            yield staged

    def keep(self, kind: Kind, steps: Collection[int]) -> None:
        """Remove the others of this kind."""
        for step in self.steps(kind):
            if step not in steps:
                shutil.rmtree(self.path(kind, step))

    def rewind(self, step: int) -> None:
        """Remove all that was written after the state of this step, and what killed writers have left."""
        for path in self.folder.glob(".*"):
            if re.match(rf"\.{_NAME}\.", path.name):
                shutil.rmtree(path)
        self.keep("step", range(step + 1))
        self.keep("best", range(step))
        self.keep("last", ())
        self.keep("done", ())
        with suppress(OSError):
            self.folder.rmdir()

    def prune(self, count: int) -> None:
        """Keep so many states, the best model, and the model that was best before each of those states."""
        states, bests = self.steps("step")[-count:], self.steps("best")
        self.keep("step", states)
        self.keep("best", [*bests[-1:], *(max((b for b in bests if b < state), default=0) for state in states)])


def files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def seal(folder: Path) -> None:
    """Add a checksum for each file, as `sha256sum` writes them."""
    (folder / _SUMS).write_bytes(b"".join(_sum(folder, name) for name in files_in(folder)))


def damage(folder: Path, needed: Collection[str]) -> str | None:
    """What has happened to a sealed folder, if anything."""
    lines = (folder / _SUMS).read_bytes().splitlines(keepends=True) if (folder / _SUMS).is_file() else []
    listed = (line.decode(errors="replace").partition("  ")[2].removesuffix("\n") for line in lines)
    for name in dict.fromkeys([_SUMS, *needed, *listed]):
        if not (folder / name).is_file():
            return f"{name!a} is missing"
        if name != _SUMS and _sum(folder, name) not in lines:
            return f"{name} does not match its checksum"
    return None


def _sum(folder: Path, name: str) -> bytes:
    with (folder / name).open("rb") as file:
        return f"{file_digest(file, 'sha256').hexdigest()}  {name}\n".encode()
