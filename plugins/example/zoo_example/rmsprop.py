"""`optimizer=rmsprop` (Tieleman and Hinton 2012), with decoupled weight decay."""

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update

from .extras import RmsProp


class RootMeanSquare(Optimizer):
    elementwise = True

    def __init__(self, config: RmsProp) -> None:
        self._alpha, self._eps = config.alpha, config.eps

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"square": torch.zeros_like(weight)}

    def apply(self, update: Update) -> None:
        for weight, grad, state in zip(update.weights, update.grads, update.states, strict=True):
            grad.div_(update.grad_divisor)
            root = state["square"].lerp_(grad.square(), 1 - self._alpha).sqrt().add_(self._eps)
            weight.mul_(1 - update.lr * update.weight_decay).addcdiv_(grad, root, value=-update.lr)
