"""A head's implementation: from a table to examples, batches, loss terms and metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import HeadConfig, ModelConfig, Output
from zoo.data import Columns, Example, Table, Tokenizer
from zoo.nn.packed import Packed


@dataclass(frozen=True)
class TaskSetup:
    model: ModelConfig
    tokenizer: Tokenizer
    columns: Columns
    max_length: int
    # None outside training.
    train: Table | None
    # The settings of the checkpoint's head, if it is this same head.
    stored: HeadConfig | None


@dataclass(frozen=True)
class Batch:
    """A micro-batch. `counts` gives each loss term's number of targets, known before any forward pass."""

    tokens: Packed
    targets: Mapping[str, Tensor]
    counts: Mapping[str, int]

    def to(self, device: torch.device) -> Batch:
        targets = {name: target.to(device) for name, target in self.targets.items()}
        return replace(self, tokens=self.tokens.to(device), targets=targets)


@dataclass(frozen=True)
class Outcome:
    # Each term summed over its targets. The executor divides by the count over the whole step.
    losses: Mapping[str, Tensor]
    # One entry for each example, if the metrics need more than the loss.
    rows: Tensor | None = None


class Task(ABC):
    # The head's settings, with everything learned from the training data filled in. Saved with the model.
    config: HeadConfig
    output: Output
    # Whether the checkpoint's head weights serve this task. If not, training starts a new head.
    inherits: bool

    @abstractmethod
    def examples(self, table: Table) -> list[Example]: ...

    @abstractmethod
    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        """Anything drawn afresh for each batch, such as masking, must come from `random`."""

    @abstractmethod
    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        """`hidden` holds the states of the tokens that the batch wants, in order."""

    @abstractmethod
    def metrics(self, loss: float, examples: Sequence[Example], rows: Sequence[np.ndarray]) -> dict[str, float]:
        """The metrics beyond `loss`. `rows` are those of the outcomes, in the order of `examples`."""

    def stored_config(self) -> dict[str, Any]:
        """The head's part of `config.json`."""
        return {}
