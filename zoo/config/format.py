"""The record of a checkpoint format."""

from __future__ import annotations

from abc import ABC, abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.config.record import Record, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint


@record
class Format(Record, ABC):
    @abstractmethod
    def matches(self, path: Path) -> bool: ...

    @abstractmethod
    def read(self, path: Path) -> Checkpoint:
        """Read headers and small files. Tensors stay on disk until asked for."""

    @abstractmethod
    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        """Create `path`. The caller makes the write atomic."""
