"""An optimizer is an update rule. It holds no tensors: the executor decides where weights and state live."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Update:
    """Some of a step's weights, with their gradients and state. All tensors are dense, fp32 and on one device.

    Each weight is one tensor of the checkpoint, even where several are fused in memory.
    """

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
    # Whether the weights are matrices of the blocks, and not tables, vectors or a head's.
    hidden: bool


class Optimizer(ABC):
    # Whether each value's update and state depend on that value alone, with every state tensor in its weight's shape.
    # Such a rule may be handed any rows of a weight. Any other always gets whole ones, however they are sharded.
    elementwise = False

    @abstractmethod
    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        """Tensors in fp32. `weight` may be on the meta device."""

    @abstractmethod
    def apply(self, update: Update) -> None:
        """Change the weights and their state in place. Called several times a step, once for each weight."""


def squared_norm(tensor: Tensor) -> Tensor:
    """In fp32. Dot products are the fastest way, and on a million values at a time they are exact enough."""
    if tensor.dtype == torch.bfloat16 and tensor.ndim == 2:
        # Each row's norm is summed in fp32, and rounded only as much as each of its values has been.
        tensor = torch.linalg.vector_norm(tensor, dim=1)
    return torch.stack([torch.dot(wide := part.float(), wide) for part in tensor.reshape(-1).split(1 << 20)]).sum()
