"""torch's Adafactor (Shazeer and Stern 2018)."""

import torch
from torch import Tensor
from torch.optim._adafactor import adafactor

from zoo.nn import Optimizer, Update
from zoo_plugins.optimizers.adafactor import Adafactor


class FactoredMoments(Optimizer):
    def __init__(self, config: Adafactor) -> None:
        self._config = config

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        if weight.ndim < 2:
            return {"variance": torch.zeros_like(weight)}
        *outer, rows, columns = weight.shape
        return {"row_var": weight.new_zeros(*outer, rows, 1), "col_var": weight.new_zeros(*outer, 1, columns)}

    def apply(self, update: Update) -> None:
        config = self._config
        adafactor(
            list(update.weights),
            [grad.div_(update.grad_divisor) for grad in update.grads],
            [state.get("row_var") for state in update.states],
            [state.get("col_var") for state in update.states],
            [state.get("variance") for state in update.states],
            # torch counts each of these up.
            [torch.tensor(update.step - 1.0) for _ in update.weights],
            foreach=False,
            d=config.d,
            lr=update.lr,
            beta2_decay=config.beta2_decay,
            weight_decay=update.weight_decay,
            eps1=config.eps[0] or torch.finfo(torch.float32).eps,
            eps2=config.eps[1],
            maximize=False,
        )
