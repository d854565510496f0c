"""`optimizer=lion`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import NonNegative, OptimizerConfig, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class Lion(OptimizerConfig):
    fine_tuning_lr = 5e-6
    pretraining_lr = 1e-4

    weight_decay: NonNegative = 0.1
    # The momentum's share in a step, and its decay rate.
    betas: tuple[Rate, Rate] = (0.9, 0.99)

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.lion.rule import SignMomentum

        return SignMomentum(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("lion", Lion(), "Steps by the sign of a momentum, with half of Adam's state")
