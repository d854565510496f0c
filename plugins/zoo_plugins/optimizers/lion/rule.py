"""Lion (Chen et al. 2023)."""

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.lion import Lion


class SignMomentum(Optimizer):
    elementwise = True

    def __init__(self, config: Lion) -> None:
        self._betas = config.betas

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"exp_avg": torch.zeros_like(weight)}

    def apply(self, update: Update) -> None:
        first, second = self._betas
        for weight, grad, state in zip(update.weights, update.grads, update.states, strict=True):
            mean = state["exp_avg"]
            direction = mean.lerp(grad.div_(update.grad_divisor), 1 - first).sign_()
            weight.mul_(1 - update.lr * update.weight_decay).sub_(direction, alpha=update.lr)
            mean.lerp_(grad, 1 - second)
