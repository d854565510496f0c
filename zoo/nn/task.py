"""A head's implementation: from a table to examples, batches, loss terms and metrics."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import HeadConfig, ModelConfig, Output, ZooError
from zoo.data import Columns, Example, Table, Tokenizer
from zoo.nn.packed import Packed, send

Rows = Sequence[np.ndarray]


@dataclass(frozen=True)
class TaskSetup:
    model: ModelConfig
    tokenizer: Tokenizer
    columns: Columns
    max_length: int
    # Takes a function of a table, and gives the distinct texts, numbers or booleans that it finds in the training
    # data, in order of appearance. Gives None outside training.
    collect: Callable[[Callable[[Table], Iterable[Hashable]]], list[Any] | None]
    # The settings of the checkpoint's head, if it is this same head.
    stored: HeadConfig | None
    # For `HeadConfig.draws_examples`.
    seed: int


@dataclass(frozen=True)
class Batch:
    """A micro-batch. `counts` gives each loss term's number of targets, known before any forward pass."""

    tokens: Packed
    targets: Mapping[str, Tensor]
    counts: Mapping[str, int]

    def to(self, device: torch.device) -> Batch:
        targets = {name: send(target, device) for name, target in self.targets.items()}
        return replace(self, tokens=self.tokens.to(device), targets=targets)


@dataclass(frozen=True)
class Outcome:
    # Each term summed over its targets. The executor divides by the count over the whole step.
    losses: Mapping[str, Tensor]
    # One entry for each example, for the metrics and the predictions.
    rows: Tensor | Sequence[Tensor] = ()


@dataclass(frozen=True)
class Confusion:
    labels: Sequence[str]
    # counts[true][predicted]
    counts: np.ndarray

    @classmethod
    def of(cls, labels: Sequence[str], targets: np.ndarray, predicted: np.ndarray) -> Confusion:
        size = len(labels)
        return cls(labels, np.bincount(targets * size + predicted, minlength=size * size).reshape(size, size))


class Task(ABC):
    """In `metrics`, `confusion` and `predictions`, `rows` are those of the outcomes, in the order of `examples`."""

    # The head's settings, with everything learned from the training data filled in. Saved with the model.
    config: HeadConfig
    output: Output
    # Whether the checkpoint's head weights serve this task. If not, training starts a new head.
    inherits: bool
    # Whether one example's loss depends on the others of its step. The loss then comes from `joint_losses`.
    couples_rows = False
    # Whether a prediction is a generated reply to each example's tokens.
    generates = False

    @abstractmethod
    def examples(self, table: Table, *, labelled: bool = True) -> Iterable[Example]:
        """In the table's order. Unlabelled ones are for `predictions`, and their losses are not read.

        A long file comes as several tables. Labelled examples are cached, so a later run may never call this.
        """

    def all_examples(self, tables: Iterable[Table]) -> Iterator[Example]:
        """The labelled examples of a split, with rows counted across its tables."""
        first = 0
        for table in tables:
            examples = self.examples(table)
            yield from (replace(example, row=first + example.row) for example in examples) if first else examples
            first += len(table)

    @abstractmethod
    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        """Anything drawn afresh for each batch, such as masking, must come from `random`, example by example."""

    @abstractmethod
    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        """`hidden` holds the states of the tokens that the batch wants, in order."""

    def joint_losses(self, rows: Tensor) -> Mapping[str, Tensor]:
        """The loss terms, as sums, from the rows of all of a step's outcomes."""
        raise NotImplementedError

    @abstractmethod
    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        """The metrics beyond `loss`. `losses` holds each term's mean."""

    def confusion(self, examples: Sequence[Example], rows: Rows) -> Confusion | None:
        return None

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        """One for each row of the table. Values are JSON, except that `embedding` is an array."""
        raise ZooError(f"head={self.config.name} makes no predictions. Choose another head.")

    def stored_config(self) -> dict[str, Any]:
        """The head's part of `config.json`."""
        return {}

    def stored_files(self) -> dict[str, str]:
        """Further text files for the model's folder."""
        return {}
