"""`head=multilabel`. Labels come as a list in one column, or as a column of 0 and 1 for each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.api import quoted
from zoo.data import Example, Table
from zoo.nn import Rows, TaskSetup
from zoo_plugins.heads.labels import Cells, require_labels, settle
from zoo_plugins.heads.sequence import Multilabel
from zoo_plugins.heads.sequence.scoring import ScoringTask, f1_scores, targets_of

_USUAL_NAMES = ("labels", "tags", "categories", "topics", "genres")
_FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


class MultilabelClassification(ScoringTask):
    def __init__(self, config: Multilabel, setup: TaskSetup) -> None:
        self.setup = setup
        # The columns that have held only 0 and 1 in an earlier table.
        self._flags: set[str] = set()
        config, self._labels, self.inherits = settle(config, setup, self._cells)
        self._threshold = 0.5 if config.threshold is None else config.threshold
        super().__init__(config, setup, len(self._labels))

    def label_columns(self, table: Table) -> list[str]:
        return [name for name, cells in table.columns.items() if all(_flag(cell) is not None for cell in cells)]

    def targets(self, table: Table) -> np.ndarray:
        targets = np.zeros((len(table), len(self._labels)), np.float32)
        for row, indices in enumerate(self._labels.indices(table, self._cells(table))):
            targets[row, list(indices)] = 1
        return targets

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(scores, targets, reduction="none").mean(1).sum()

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        targets, predicted = targets_of(examples) > 0, _probabilities(rows) >= self._threshold
        micro, macro = f1_scores((targets & predicted).sum(0), targets.sum(0) + predicted.sum(0))
        return {"accuracy": float((targets == predicted).all(1).mean()), "f1": micro, "macro_f1": macro}

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        for logits, shares in zip(rows, _probabilities(rows).tolist(), strict=True):
            scores = dict(zip(self._labels.names, shares, strict=True))
            labels = [name for name, share in scores.items() if share >= self._threshold]
            yield {"labels": labels, "scores": scores, "logits": logits.tolist()}

    def stored_config(self) -> dict[str, Any]:
        return self._labels.stored_config() | {"problem_type": "multi_label_classification"}

    def _cells(self, table: Table) -> Cells:
        columns = self.setup.columns
        if columns.named(table, "label", ["label", *_USUAL_NAMES], required=False) is None:
            flags = self.label_columns(table)
            if len(flags) > 1 or self._flags & table.columns.keys():
                self._flags.update(flags)
                for name, cells in table.columns.items():
                    # One bad cell must not turn a label into a column that nobody reads.
                    odd = [row for row, cell in enumerate(cells) if _flag(cell) is None]
                    if odd and (name in self._flags or len(odd) < len(cells) / 10):
                        raise table.error(odd[0], f"{name!r} holds {quoted(cells[odd[0]])}. Write 0 or 1.")
                return [[name for name in flags if _flag(table.columns[name][row])] for row in range(len(table))]
        column = columns.label(table, _USUAL_NAMES)
        rows = [_split(cell) for cell in table.columns[column]]
        if len(rows[0]) > 2 and all(len(row) == len(rows[0]) and None not in map(_flag, row) for row in rows):
            rows = [[str(index) for index, cell in enumerate(row) if _flag(cell)] for row in rows]
        return require_labels(table, column, rows)


def _split(cell: object) -> list[Any]:
    """A JSON list, or text such as `a, b`, `a|b` or `['a', 'b']`."""
    if not isinstance(cell, str):
        return cell if isinstance(cell, list) else [cell]
    return [name for part in re.split(r"[,;|]", cell.strip("[] ")) if (name := part.strip("'\" "))]


def _flag(cell: object) -> bool | None:
    return _FLAGS.get(str(cell).strip().casefold())


def _probabilities(rows: Rows) -> np.ndarray:
    return torch.from_numpy(np.array(rows)).sigmoid().numpy()
