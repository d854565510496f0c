"""`optimizer=adamw`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import OptimizerConfig, Positive, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class AdamW(OptimizerConfig):
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: Positive = 1e-8

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.adamw.rule import FusedAdamW

        return FusedAdamW(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("adamw", AdamW(), "Adam with decoupled weight decay, on torch's fused kernel")
