"""The plainest backend, optimizer and data source, so that a check does not depend on any plugin's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.api import BackendConfig, DataConfig, HeadConfig, ModelConfig, OptimizerConfig, Split, record
from zoo.data import Table
from zoo.nn import Backend, Optimizer, Update

_LENGTHS = (48, 33, 25, 19, 17, 9)


class PlainBackend(Backend):
    device = torch.device("cpu")
    micro_batch_tokens = 2048
    update_size = 1 << 20

    def is_fast_at(self, dtype: torch.dtype) -> bool:
        return False

    def peak_memory(self) -> int:
        return 0

    def free_memory(self) -> int:
        return 1 << 40

    def to_device(self, tensor: Tensor) -> Tensor:
        """A copy, as on any real device. Whatever holds on to a weight's memory then goes stale."""
        return tensor.clone()


@record
class Plain(BackendConfig):
    def build(self) -> Backend:
        return PlainBackend()


class _Step(Optimizer):
    elementwise = True

    def initial_state(self, weight: Tensor, hidden: bool) -> dict[str, Tensor]:
        return {}

    def apply(self, update: Update) -> None:
        for weight, grad in zip(update.weights, update.grads, strict=True):
            weight.sub_(grad.div_(update.grad_divisor), alpha=update.lr)


@record
class Descent(OptimizerConfig):
    """A weight's change is then its gradient."""

    def build(self) -> Optimizer:
        return _Step()


@record
class UnevenRows(DataConfig):
    """Rows of different lengths, in the form that a head gives for synthetic data."""

    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        def row(number: int, length: int) -> dict[str, Any]:
            ids = np.random.default_rng(number).integers(model.vocab_size, size=length, dtype=np.int32)
            words = [str(token) for token in ids[: 1 + length // 8]]
            return head.synthetic_row(words, number % 2) or {"text": ids[: self.max_length], "label": str(number % 2)}

        made = (row(number, length) for number, length in enumerate(_LENGTHS))
        return Table.stream("The check's data", enumerate(made, 1), rows)
