"""`head=regress`."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional

from zoo.api import quoted
from zoo.data import Example, Table
from zoo.nn import Rows, TaskSetup
from zoo_plugins.heads.sequence import Regress
from zoo_plugins.heads.sequence.scoring import ScoringTask, targets_of

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d{1,2})?")
_LARGEST = float(np.finfo(np.float32).max)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class Regression(ScoringTask):
    def __init__(self, config: Regress, setup: TaskSetup) -> None:
        super().__init__(config.over(setup.stored), setup, 1)
        self.inherits = setup.stored is not None

    def targets(self, table: Table) -> np.ndarray:
        """A comma is a decimal comma, unless the column leaves room for doubt."""
        column = self.setup.columns.label(table, ["score", "value", "rating"], numeric=True)
        cells = [str(cell).strip().replace("\N{MINUS SIGN}", "-") for cell in table.columns[column]]
        commas = [row for row, cell in enumerate(cells) if "," in cell]
        doubtful = all(_MAYBE_THOUSANDS.fullmatch(cells[row]) for row in commas) or any("." in cell for cell in cells)
        for row, cell in enumerate(cells):
            if not _NUMBER.fullmatch(cell) or abs(float(cell.replace(",", "."))) > _LARGEST:
                raise table.error(row, f"{column!r} holds {quoted(table.columns[column][row])}. Write a plain number.")
        if commas and doubtful:
            raise table.error(
                commas[0], f"the comma in {cells[commas[0]]!r} may mark thousands. Write numbers like 1234.5."
            )
        return np.array([[float(cell.replace(",", "."))] for cell in cells], np.float32)

    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(scores, targets, reduction="sum")

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        """A correlation with a constant is undefined, and left out."""
        targets, predicted = targets_of(examples)[:, 0], np.array(rows)[:, 0]
        metrics = {"mae": float(abs(targets - predicted).mean())}
        if np.ptp(targets) and np.ptp(predicted):
            metrics["pearson"] = float(np.corrcoef(targets, predicted)[0, 1])
            metrics["spearman"] = float(np.corrcoef(_ranks(targets), _ranks(predicted))[0, 1])
        return metrics

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        return ({"value": float(row[0])} for row in rows)

    def stored_config(self) -> dict[str, Any]:
        return {"id2label": {0: "value"}, "label2id": {"value": 0}, "problem_type": "regression"}


def _ranks(values: np.ndarray) -> np.ndarray:
    """Ties share their mean rank."""
    ordered = np.sort(values)
    return (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")) / 2
