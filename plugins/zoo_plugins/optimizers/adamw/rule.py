"""torch's fused Adam and AdamW, with clipping as their gradient scale."""

import math

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.adamw import AdamW

_STATE = ("exp_avg", "exp_avg_sq", "max_exp_avg_sq")


class FusedAdam(Optimizer):
    elementwise = True

    def __init__(self, config: AdamW) -> None:
        self._config = config

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {name: torch.zeros_like(weight) for name in _STATE[: 2 + self._config.amsgrad]}

    def apply(self, update: Update) -> None:
        config = self._config
        first, second = config.betas
        # The kernel always corrects the bias, but after endless steps the correction is 1.
        step = float(update.step) if config.bias_correction else math.inf
        means, squares, peaks = ([state[name] for state in update.states if name in state] for name in _STATE)
        # The kernel is called directly because torch.optim imports the compiler, which takes seconds.
        (torch._fused_adamw_ if config.decoupled else torch._fused_adam_)(
            list(update.weights),
            list(update.grads),
            means,
            squares,
            peaks,
            [torch.full((), step, device=update.grad_divisor.device)] * len(update.weights),
            lr=update.lr,
            beta1=first,
            beta2=second,
            weight_decay=update.weight_decay,
            eps=config.eps / math.sqrt(1 - second**step) if config.eps_before_correction else config.eps,
            amsgrad=config.amsgrad,
            maximize=False,
            grad_scale=update.grad_divisor,
        )
