"""`head=classify`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.data import Columns, Example, Table
from zoo.nn import Confusion, Rows, TaskSetup
from zoo_plugins.heads.labels import Cells, require_labels, settle
from zoo_plugins.heads.sequence import Classify
from zoo_plugins.heads.sequence.scoring import ScoringTask, f1_scores, targets_of


class Classification(ScoringTask):
    def __init__(self, config: Classify, setup: TaskSetup) -> None:
        config, self._labels, self.inherits = settle(config, setup, lambda table: _cells(table, setup.columns))
        super().__init__(config, setup, len(self._labels))

    def targets(self, table: Table) -> list[int]:
        return [index for [index] in self._labels.indices(table, _cells(table, self.setup.columns))]

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(scores, targets, reduction="sum")

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        counts = self.confusion(examples, rows).counts
        accuracy, f1 = f1_scores(counts.diagonal(), counts.sum(0) + counts.sum(1))
        return {"accuracy": accuracy, "f1": f1}

    def confusion(self, examples: Sequence[Example], rows: Rows) -> Confusion:
        return Confusion.of(self._labels.names, targets_of(examples), np.argmax(rows, axis=1))

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        names, logits = self._labels.names, torch.from_numpy(np.array(rows))
        for best, shares, row in zip(
            logits.argmax(1).tolist(), logits.softmax(1).tolist(), logits.tolist(), strict=True
        ):
            yield {"label": names[best], "scores": dict(zip(names, shares, strict=True)), "logits": row}

    def stored_config(self) -> dict[str, Any]:
        return self._labels.stored_config() | {"problem_type": "single_label_classification"}


def _cells(table: Table, columns: Columns) -> Cells:
    column = columns.label(table)
    # MNLI and SNLI write a dash where their annotators disagreed.
    return require_labels(table, column, list(zip(table.columns[column])), blanks=("", "-"))
