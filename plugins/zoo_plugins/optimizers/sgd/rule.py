"""The velocity starts at zero. torch's SGD starts it at the first gradient, undamped."""

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.sgd import Sgd


class Momentum(Optimizer):
    elementwise = True

    def __init__(self, config: Sgd) -> None:
        self._momentum = config.momentum
        self._gain = 1 - (config.momentum if config.dampening is None else config.dampening)

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"velocity": torch.zeros_like(weight)} if self._momentum else {}

    def apply(self, update: Update) -> None:
        for weight, grad, state in zip(update.weights, update.grads, update.states, strict=True):
            push = grad.mul_(self._gain / update.grad_divisor).add_(weight, alpha=self._gain * update.weight_decay)
            velocity = state["velocity"].mul_(self._momentum).add_(push) if state else push
            weight.sub_(velocity, alpha=update.lr)
