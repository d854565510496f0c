"""`optimizer=sgd`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import NonNegative, OptimizerConfig, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class Sgd(OptimizerConfig):
    """The defaults are those of Graphcore's PopART BERT."""

    fine_tuning_lr = 1e-2
    pretraining_lr = 1e-1

    weight_decay: NonNegative = 0.0
    momentum: Rate = 0.984375
    # None means `momentum`, which makes the velocity a running mean of the gradients. 0 gives torch's SGD.
    dampening: Rate | None = None

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.sgd.rule import Momentum

        return Momentum(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("sgd", Sgd(), "Gradient descent with momentum")
