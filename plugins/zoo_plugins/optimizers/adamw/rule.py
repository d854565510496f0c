"""torch's fused AdamW, with clipping as its gradient scale."""

import torch
from torch import Tensor

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.adamw import AdamW


class FusedAdamW(Optimizer):
    elementwise = True

    def __init__(self, config: AdamW) -> None:
        self._config = config

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"exp_avg": torch.zeros_like(weight), "exp_avg_sq": torch.zeros_like(weight)}

    def apply(self, update: Update) -> None:
        step = torch.full((), float(update.step), device=update.grad_divisor.device)
        # The kernel is called directly because torch.optim imports the compiler, which takes seconds.
        torch._fused_adamw_(
            list(update.weights),
            list(update.grads),
            [state["exp_avg"] for state in update.states],
            [state["exp_avg_sq"] for state in update.states],
            [],
            [step] * len(update.weights),
            lr=update.lr,
            beta1=self._config.betas[0],
            beta2=self._config.betas[1],
            weight_decay=update.weight_decay,
            eps=self._config.eps,
            amsgrad=False,
            maximize=False,
            grad_scale=update.grad_divisor,
        )
