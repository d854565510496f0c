"""The records of optimizers and of learning-rate schedules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from zoo.config.record import NonNegative, Record, Share, Steps, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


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

    def rate(self, lr: float, done: int, total: int) -> float:
        """The learning rate once `done` of `total` steps are over. `lr` is the optimizer's."""
        return lr * self.factor(done, total)

    def factor(self, done: int, total: int) -> float:
        """The share of the peak rate once `done` of `total` steps are over."""
        warmup = int(self.warmup_ratio * total) if self.warmup_steps is None else self.warmup_steps
        return done / warmup if done < warmup else self.decay((done - warmup) / max(1, total - warmup))
