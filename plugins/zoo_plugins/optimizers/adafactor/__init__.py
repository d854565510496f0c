"""`optimizer=adafactor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from annotated_types import Le

from zoo.api import NonNegative, OptimizerConfig, Positive, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class Adafactor(OptimizerConfig):
    """The rate is a share of each tensor's root mean square."""

    fine_tuning_lr = 1e-3
    pretraining_lr = 1e-2

    weight_decay: NonNegative = 0.0
    # The newest squared gradient counts by the step to this power.
    beta2_decay: Annotated[float, Le(0)] = -0.8
    # The floors of the gradient's size, where None is fp32's precision, and of the weight's.
    eps: tuple[Positive | None, NonNegative] = (None, 1e-3)
    # The limit on the root mean square of an update.
    d: Positive = 1.0

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.adafactor.rule import FactoredMoments

        return FactoredMoments(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("adafactor", Adafactor(), "torch's Adafactor, whose state is a row and a column for each matrix")
