"""What the learning rate does after its warm-up. Every level is a share of `optimizer.lr`."""

import math
from bisect import bisect_right

from zoo.api import CompoundSchedule, Count, NonNegative, Positive, Register, ScheduleConfig, hookimpl, record


@record
class Constant(ScheduleConfig):
    # The share of `optimizer.lr` after the warm-up.
    start: NonNegative = 1

    def share(self, done: int, length: int) -> float:
        return self.start * self.remaining(done, length)

    def remaining(self, done: int, length: int) -> float:
        """How much of `start` is left."""
        return 1


@record
class Ramp(ScheduleConfig):
    """From `start` to `end`, as `decay` falls from 1 to 0."""

    start: NonNegative = 1
    # The share at the end.
    end: NonNegative = 0

    def share(self, done: int, length: int) -> float:
        return self.end + (self.start - self.end) * self.decay(self.progress(done, length))

    def progress(self, done: int, length: int) -> float:
        return min(1, done / length)


@record
class Linear(Ramp):
    # Whether the length grows by itself again whenever it is reached.
    cycle: bool = False

    def progress(self, done: int, length: int) -> float:
        return super().progress(done, length * (done // length + 1) if self.cycle else length)

    def decay(self, progress: float) -> float:
        return 1 - progress


@record
class Polynomial(Linear):
    # The exponent of the share of steps left.
    power: Positive = 1

    def decay(self, progress: float) -> float:
        return (1 - progress) ** self.power


@record
class Cosine(Ramp):
    def decay(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@record
class CosineAnnealing(Cosine):
    # The steps from `start` to `end`. None means the schedule's length.
    half_period: Count | None = None

    def progress(self, done: int, length: int) -> float:
        return done / (self.half_period or length)


@record
class Exponential(Constant):
    # The factor over the schedule's length.
    decay_rate: Positive = 0.1
    # Whether the time, as a share of that length, is rounded down.
    staircase: bool = False

    def remaining(self, done: int, length: int) -> float:
        return self.decay_rate ** (done // length if self.staircase else done / length)


@record
class InverseTime(Constant):
    # What the time is multiplied by in the divisor.
    decay_rate: NonNegative = 9
    # The power of the step in that time.
    step_exponent: Positive = 1
    staircase: bool = False

    def remaining(self, done: int, length: int) -> float:
        time = done**self.step_exponent / length
        return 1 / (1 + self.decay_rate * (math.floor(time) if self.staircase else time))


@record
class InverseSqrt(Constant):
    # The length of the plateau.
    hold_steps: Count = 1000

    def remaining(self, done: int, length: int) -> float:
        return math.sqrt(self.hold_steps / max(done, self.hold_steps))


@record
class Step(Constant):
    # The factor of each cut.
    gamma: Positive = 0.1
    # Steps between cuts.
    step_size: Count = 1000

    def remaining(self, done: int, length: int) -> float:
        return self.gamma ** (done // self.step_size)


@record
class MultiStep(Constant):
    gamma: Positive = 0.1
    # The steps after the warm-up at which the rate changes.
    milestones: tuple[Count, ...] = ()

    def remaining(self, done: int, length: int) -> float:
        return self.gamma ** sum(done >= milestone for milestone in self.milestones)


@record
class Multiplicative(Constant):
    # The factor of each step.
    coefficient: Positive = 0.999

    def remaining(self, done: int, length: int) -> float:
        return self.coefficient**done


@record
class Piecewise(ScheduleConfig):
    # The share before the first milestone, and after each.
    shares: tuple[NonNegative, ...] = (1,)
    milestones: tuple[Count, ...] = ()

    def __post_init__(self) -> None:
        if len(self.shares) != len(self.milestones) + 1 or list(self.milestones) != sorted(self.milestones):
            raise ValueError("milestones must ascend, and shares needs one more entry than milestones")

    def share(self, done: int, length: int) -> float:
        return self.shares[bisect_right(self.milestones, done)]


@record
class Sequence(CompoundSchedule):
    def __post_init__(self) -> None:
        if not all(piece.total_iters for piece in self.pieces[:-1]):
            raise ValueError("every piece but the last needs total_iters")

    def share(self, done: int, length: int) -> float:
        for piece in self.pieces[:-1]:
            assert piece.total_iters is not None
            if done < piece.total_iters:
                return piece.factor(done, length)
            done, length = done - piece.total_iters, length - piece.total_iters
        return self.pieces[-1].factor(done, max(1, length))


@record
class Chained(CompoundSchedule):
    def share(self, done: int, length: int) -> float:
        return math.prod(piece.factor(done, length) for piece in self.pieces)


@hookimpl
def zoo_schedules(register: Register[ScheduleConfig]) -> None:
    register("linear", Linear(), "Warm-up, then a straight line to zero")
    register("constant", Constant(), "Warm-up, then the peak rate")
    register("cosine", Cosine(), "Warm-up, then half a cosine to zero")
    register("polynomial", Polynomial(), "Warm-up, then a power of the share of steps left")
    register("cosine_annealing", CosineAnnealing(), "Warm-up, then a cosine that falls and rises again")
    register("exponential", Exponential(), "Warm-up, then a smooth fall by decay_rate over the run")
    register("inverse_time", InverseTime(), "Warm-up, then a fall with the inverse of a power of the step")
    register("inverse_sqrt", InverseSqrt(), "Warm-up, a plateau, then a fall with the inverse root of the step")
    register("step", Step(), "Warm-up, then a cut by gamma at even intervals")
    register("multistep", MultiStep(), "Warm-up, then a cut by gamma at each milestone")
    register("multiplicative", Multiplicative(), "Warm-up, then a cut by a coefficient at every step")
    register("piecewise", Piecewise(), "Warm-up, then one level between each two milestones")
    register("sequence", Sequence(), "Other schedules, one after another")
    register("chained", Chained(), "The product of other schedules")
