"""What the learning rate does after its warm-up."""

import math

from zoo.api import Register, ScheduleConfig, hookimpl, record


@record
class Linear(ScheduleConfig):
    def decay(self, progress: float) -> float:
        return 1 - progress


@record
class Constant(ScheduleConfig):
    def decay(self, progress: float) -> float:
        return 1


@record
class Cosine(ScheduleConfig):
    def decay(self, progress: float) -> float:
        return (1 + math.cos(math.pi * progress)) / 2


@hookimpl
def zoo_schedules(register: Register[ScheduleConfig]) -> None:
    register("linear", Linear(), "Warm-up, then a straight line to zero")
    register("constant", Constant(), "Warm-up, then the peak rate")
    register("cosine", Cosine(), "Warm-up, then half a cosine to zero")
