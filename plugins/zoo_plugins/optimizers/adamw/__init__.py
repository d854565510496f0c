"""`optimizer=adamw` and `optimizer=adam`."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from zoo.api import NonNegative, OptimizerConfig, Positive, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class AdamW(OptimizerConfig):
    # Whether the decay shrinks the weight, or is added to the gradient.
    decoupled: ClassVar[bool] = True

    # The decay rates of the two running means.
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    # Added to the root of Adam's second moment.
    eps: Positive = 1e-8
    # Whether the moments are corrected for having started at zero.
    bias_correction: bool = True
    # Adds `eps` to the root of the uncorrected second moment, as Cerebras and TensorFlow do.
    eps_before_correction: bool = False
    # Whether the step is divided by the largest second moment so far.
    amsgrad: bool = False

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.adamw.rule import FusedAdam

        return FusedAdam(self)


@record
class Adam(AdamW):
    decoupled = False

    weight_decay: NonNegative = 0.0


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("adamw", AdamW(), "Adam with decoupled weight decay, on torch's fused kernel")
    register("adam", Adam(), "Adam with weight decay as an L2 penalty, on torch's fused kernel")
