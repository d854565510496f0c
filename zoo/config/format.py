"""The record of a checkpoint format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from zoo.config.record import Record, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint, Reading


@record
class Format(Record, ABC):
    """Its fields are options for writing, which `zoo convert --set` changes.

    `--shard-size` sets the field `shard_size`. A format with a field `dtype` gets `--dtype` there and casts by itself.
    """

    readable: ClassVar[bool] = True
    # Which format a folder is read in, if it matches several.
    priority: ClassVar[int] = 0
    # A destination that ends in one of these is written in this format.
    suffixes: ClassVar[tuple[str, ...]] = ()
    # Globs of the files to fetch from a hub repository in this format.
    hub_files: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def matches(self, path: Path) -> bool: ...

    @abstractmethod
    def read(self, path: Path, reading: Reading) -> Checkpoint:
        """Read headers and small files. Tensors stay on disk until asked for."""

    @abstractmethod
    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        """Create `path`. The caller makes the write atomic."""

    def owns(self, name: str) -> bool:
        """Whether a file of this name in a folder is this format's, and so goes when the checkpoint is replaced."""
        return any(fnmatchcase(name, glob) for glob in self.hub_files)

    def select(self, checkpoint: Checkpoint) -> Checkpoint:
        """The part of an open checkpoint that this format stores."""
        return checkpoint
