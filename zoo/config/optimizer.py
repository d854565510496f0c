"""The records of optimizers and of learning-rate schedules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from zoo.config.record import Count, NonNegative, Record, Share, Steps, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class OptimizerConfig(Record, ABC):
    # The rates that `lr=null` stands for, with and without a checkpoint.
    fine_tuning_lr: ClassVar[float] = 3e-5
    pretraining_lr: ClassVar[float] = 6e-4

    # The peak rate. None means the optimizer's usual one, which is lower with a checkpoint than without.
    lr: NonNegative | None = None
    # Never applied to one-dimensional weights, such as biases and norms.
    weight_decay: NonNegative = 0.01

    @abstractmethod
    def build(self) -> Optimizer: ...


@record
class ScheduleConfig(Record):
    """A linear warm-up from zero, then shares of the optimizer's rate. A schedule overrides `decay` or `share`."""

    # The share of the schedule's length over which the rate rises from zero.
    warmup_ratio: Share = 0.1
    # Overrules `warmup_ratio`.
    warmup_steps: Steps | None = None
    # The steps that the schedule spans, with its warm-up. None means the rest of the run.
    total_iters: Count | None = None

    def decay(self, progress: float) -> float:
        """The share of the rate, as `progress` runs from 0 to 1 after the warm-up."""
        return 1

    def share(self, done: int, length: int) -> float:
        """The share of the rate `done` steps after the warm-up. A run may go on beyond the schedule's `length`."""
        return self.decay(min(1, done / length))

    def factor(self, done: int, total: int) -> float:
        """The share of the rate once `done` of `total` steps are over."""
        total = self.total_iters or total
        warmup = int(self.warmup_ratio * total) if self.warmup_steps is None else self.warmup_steps
        return done / warmup if done < warmup else self.share(done - warmup, max(1, total - warmup))

    def rate(self, lr: float, done: int, total: int) -> float:
        """The learning rate once `done` of `total` steps are over. `lr` is the optimizer's."""
        return lr * self.factor(done, total)


@record
class CompoundSchedule(ScheduleConfig):
    """In a config, each piece is the `name` of a registered schedule with that schedule's keys."""

    warmup_ratio: Share = 0
    # Other schedules, each with its `name` and its own keys.
    pieces: tuple[ScheduleConfig, ...] = ()
