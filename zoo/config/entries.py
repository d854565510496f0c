"""The records of backends, attention kernels, recipes and commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, ClassVar

from zoo.config.record import Record, record

if TYPE_CHECKING:
    from zoo.nn import AttentionKernel, Backend
    from zoo.registry import Registry


@record
class BackendConfig(Record, ABC):
    # `backend=auto` takes the available backend with the highest priority, and never one without a priority.
    priority: ClassVar[int | None] = None

    def missing(self) -> str | None:
        """Why this machine cannot use the backend, or None if it can."""
        return None

    @abstractmethod
    def build(self) -> Backend: ...


@record
class AttentionConfig(Record, ABC):
    @abstractmethod
    def build(self, backend: Backend) -> AttentionKernel: ...


@record
class Recipe(Record):
    """A YAML file of config keys."""

    path: Path


@record
class Command(Record):
    """`function` is "module:name" of a function that takes the arguments and the registry."""

    function: str

    def run(self, arguments: Sequence[str], registry: Registry) -> None:
        resolve_name(self.function)(arguments, registry)
