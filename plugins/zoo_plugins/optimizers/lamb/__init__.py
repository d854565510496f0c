"""`optimizer=lamb`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import OptimizerConfig, Positive, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class Lamb(OptimizerConfig):
    fine_tuning_lr = 5e-4
    pretraining_lr = 6e-3

    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: Positive = 1e-6
    bias_correction: bool = True
    # Caps the weight's norm in the trust ratio, not the ratio itself.
    max_weight_norm: Positive | None = None

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.lamb.rule import TrustRatio

        return TrustRatio(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("lamb", Lamb(), "Adam with each tensor's step scaled to its norm, for large batches")
