"""The records that plugins subclass and register. Each imports its implementation only when asked to build it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from zoo.config.record import Count, NonNegative, Record, Share, Steps, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.config.model import ModelConfig
    from zoo.data import Table
    from zoo.nn import AttentionKernel, Backend, Optimizer, Task, TaskSetup
    from zoo.registry import Registry

Split = Literal["train", "eval", "input"]


@record
class HeadConfig(Record, ABC):
    """A task. Its fields are saved with the model."""

    # The kind of output that the model family has to offer; see `Output`.
    output_kind: ClassVar[str]
    # The format of labelled files whose extension does not settle it.
    file_format: ClassVar[str | None] = None

    @abstractmethod
    def build(self, setup: TaskSetup) -> Task: ...

    def usual_length(self) -> int:
        """The default of `data.max_length`, where the model has as many positions."""
        return 8192

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        """This head's settings, from a foreign checkpoint with the right kind of output.

        None if the checkpoint was trained for another task.
        """
        return None

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any] | None:
        """A row for `data=synthetic`, made of these words and a label of 0 or 1.

        None if the head takes ready token ids in `text`, and the label in `label`.
        """
        return None

    def over(self, stored: HeadConfig | None) -> Self:
        """These settings, with those left at None taken from the checkpoint's head."""
        inherited = {} if stored is None else vars(stored)
        return replace(self, **{key: value for key, value in inherited.items() if getattr(self, key) is None})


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
class OptimizerConfig(Record, ABC):
    # The rates that `lr=null` stands for, with and without a checkpoint.
    fine_tuning_lr: ClassVar[float] = 3e-5
    pretraining_lr: ClassVar[float] = 6e-4

    lr: NonNegative | None = None
    weight_decay: NonNegative = 0.01

    @abstractmethod
    def build(self) -> Optimizer: ...


@record
class ScheduleConfig(Record, ABC):
    """A linear warm-up from zero, then a decay. `warmup_steps` overrules `warmup_ratio`."""

    warmup_ratio: Share = 0.1
    warmup_steps: Steps | None = None

    @abstractmethod
    def decay(self, progress: float) -> float:
        """The share of the peak rate, as `progress` runs from 0 to 1 after the warm-up."""

    def factor(self, done: int, total: int) -> float:
        """The share of the peak rate once `done` of `total` steps are over."""
        warmup = int(self.warmup_ratio * total) if self.warmup_steps is None else self.warmup_steps
        return done / warmup if done < warmup else self.decay((done - warmup) / max(1, total - warmup))


@record
class AttentionConfig(Record, ABC):
    @abstractmethod
    def build(self, backend: Backend) -> AttentionKernel: ...


@record
class DataConfig(Record, ABC):
    """A source of tables, and the columns that heads read from them."""

    max_length: Count | None = None
    text: str | None = None
    text_pair: str | None = None
    label: str | None = None

    def check(self, split: Split) -> None:
        """Raise ZooError if a job that needs `split` cannot start. Called before anything is downloaded."""

    @abstractmethod
    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        """The split as one table, or as a stream of tables with that many `rows`. Nothing if the user gave none."""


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
