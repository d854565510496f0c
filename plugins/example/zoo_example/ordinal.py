"""`head=ordinal`. Each grade but the lowest has a score for whether a text reaches it (Niu et al. 2016)."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output, ZooError, listed, quoted
from zoo.data import Example, Table
from zoo.nn import Batch, Outcome, Packed, Rows, Task, TaskSetup

from .extras import Ordinal


class Grading(Task):
    def __init__(self, config: Ordinal, setup: TaskSetup) -> None:
        self._setup = setup
        self._grades = sorted(set(config.over(setup.stored).grades or setup.collect(self._read) or ()))
        if len(self._grades) < 2:
            raise ZooError("head=ordinal needs two grades or more. Train it on data that has them.")
        self.config = replace(config, grades=self._grades)
        self.output = Output("sequence", len(self._grades) - 1)
        self.inherits = self.config == setup.stored

    def _read(self, table: Table) -> list[int]:
        cells = table.columns[self._setup.columns.label(table, ["grade", "rating", "stars"], numeric=True)]
        for row, cell in enumerate(cells):
            if not re.fullmatch(r"\s*-?[0-9]{1,9}(\.0*)?\s*", str(cell)):
                raise table.error(row, f"{quoted(cell)} is no grade. Write a whole number.")
        return [int(float(cell)) for cell in cells]

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        setup, grades = self._setup, self._read(table) if labelled else self._grades[:1] * len(table)
        for row, grade in enumerate(grades):
            if grade not in self._grades:
                raise table.error(row, f"{grade} is not among {listed(self._grades)}. Correct it, or set head.grades.")
        names = setup.columns.texts(table)
        encoded = setup.tokenizer.encode([table.texts(name) for name in names], setup.max_length)
        examples = [replace(example, target=grade) for example, grade in zip(encoded, grades, strict=True)]
        table.require_tokens(names[0], examples)
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        reached = torch.tensor([[example.target >= grade for grade in self._grades[1:]] for example in examples])
        tokens = Packed.of(examples).wanting_pooled(self._setup.model.pooling)
        return Batch(tokens, {"reached": reached.float()}, {"ordinal": len(examples)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        scores = readout(batch.tokens.pool(hidden, self._setup.model.pooling))
        loss = functional.binary_cross_entropy_with_logits(scores, batch.targets["reached"], reduction="sum")
        return Outcome({"ordinal": loss}, scores)

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        errors = np.array([self._grade(row) - example.target for example, row in zip(examples, rows, strict=True)])
        return {"accuracy": float((errors == 0).mean()), "mae": float(abs(errors).mean())}

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        return ({"grade": self._grade(row)} for row in rows)

    def stored_config(self) -> dict[str, Any]:
        """To transformers the scores are independent labels."""
        names = [f"at least {grade}" for grade in self._grades[1:]]
        return {"id2label": dict(enumerate(names)), "problem_type": "multi_label_classification"}

    def _grade(self, scores: np.ndarray) -> int:
        return self._grades[np.count_nonzero(scores > 0)]
