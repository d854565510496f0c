"""LAMB (You et al. 2020)."""

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update, squared_norm
from zoo_plugins.optimizers.lamb import Lamb


class TrustRatio(Optimizer):
    def __init__(self, config: Lamb) -> None:
        self._config = config

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}

    def apply(self, update: Update) -> None:
        config = self._config
        first, second = config.betas
        mean_bias, square_bias = (1 - beta**update.step if config.bias_correction else 1 for beta in config.betas)
        for weight, grad, state in zip(update.weights, update.grads, update.states, strict=True):
            grad.div_(update.grad_divisor)
            mean = state["exp_avg"].lerp_(grad, 1 - first)
            square = state["exp_avg_sq"].mul_(second).addcmul_(grad, grad, value=1 - second)
            spread = torch.div(square, square_bias, out=grad).sqrt_().add_(config.eps).mul_(mean_bias)
            step = torch.div(mean, spread, out=grad).add_(weight, alpha=update.weight_decay)

            weight_norm, step_norm = squared_norm(weight).sqrt(), squared_norm(step).sqrt()
            ratio = weight_norm.clamp(max=config.max_weight_norm or torch.inf) / step_norm
            weight.addcmul_(step, torch.where((weight_norm > 0) & (step_norm > 0), ratio, 1), value=-update.lr)
