"""torch's Muon (Jordan et al. 2024), beside AdamW."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.optim._muon import EPS, muon

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.adamw import AdamW
from zoo_plugins.optimizers.muon import Muon


class Orthogonalised(Optimizer):
    def __init__(self, config: Muon) -> None:
        self._config, self._adamw = config, AdamW(betas=config.betas, eps=config.eps).build()

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {"momentum": torch.zeros_like(weight)} if hidden else self._adamw.initial_state(weight, hidden)

    def apply(self, update: Update) -> None:
        config = self._config
        if not update.hidden:
            self._adamw.apply(replace(update, lr=update.lr * config.adamw_lr_ratio))
            return
        muon(
            [weight.view(len(weight), -1) for weight in update.weights],
            [grad.div_(update.grad_divisor).flatten(1) for grad in update.grads],
            [state["momentum"].view(len(state["momentum"]), -1) for state in update.states],
            lr=update.lr,
            weight_decay=update.weight_decay,
            momentum=config.momentum,
            nesterov=config.nesterov,
            ns_coefficients=config.ns_coefficients,
            ns_steps=config.ns_steps,
            eps=EPS,
            adjust_lr_fn=config.adjust_lr_fn,
            has_complex=False,
        )
