"""An optimizer is an update rule. It holds no tensors: the executor decides where weights and state live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Update:
    """Some of a step's weights, with their gradients and state. All tensors are dense, fp32 and on one device."""

    weights: Sequence[Tensor]
    # Unclipped, and free to be overwritten. The clipped gradient is `grad / grad_divisor`.
    grads: Sequence[Tensor]
    grad_divisor: Tensor
    states: Sequence[dict[str, Tensor]]
    # Counted from 1.
    step: int
    lr: float
    # Zero for biases and norms.
    weight_decay: float


class Optimizer(ABC):
    @abstractmethod
    def initial_state(self, weight: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def apply(self, update: Update) -> None:
        """Change the weights and their state in place. Called several times a step, once for each weight."""
