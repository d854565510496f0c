"""`optimizer=muon`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Lt

from zoo.api import Count, NonNegative, OptimizerConfig, Positive, Rate, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Optimizer


@record
class Muon(OptimizerConfig):
    """The blocks' matrices take Muon's steps, and all other weights AdamW's."""

    # The decay rate of the velocity.
    momentum: Rate = 0.95
    # Whether the momentum is Nesterov's.
    nesterov: bool = True
    # Newton-Schulz iterations, which orthogonalise a step.
    ns_steps: Annotated[Count, Lt(100)] = 5
    # Their polynomial.
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.7750, 2.0315)
    # `match_rms_adamw` makes the steps as large as AdamW's, so that one rate suits both.
    adjust_lr_fn: Literal["match_rms_adamw", "original"] = "match_rms_adamw"
    # The rate of the weights that take AdamW's steps, as a multiple of `lr`.
    adamw_lr_ratio: NonNegative = 1
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: Positive = 1e-8

    def build(self) -> Optimizer:
        from zoo_plugins.optimizers.muon.rule import Orthogonalised

        return Orthogonalised(self)


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("muon", Muon(), "torch's Muon for the blocks' matrices, and AdamW for the rest")
