"""Rows as read from a source, and the examples that a head makes of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.errors import ZooError


@dataclass(frozen=True)
class Table:
    """Cells by column. A cell is text, a JSON value, None where absent, or an array of ready token ids."""

    source: str
    columns: Mapping[str, Sequence[Any]]
    # The line of the file on which each row starts.
    lines: Sequence[int]
    # Whether this is a plain text file, held as a single cell.
    plain: bool = False

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, problem: str) -> ZooError:
        return ZooError(f"{self.source}, line {self.lines[row]}: {problem}")

    def texts(self, column: str) -> list[Any]:
        """The column's cells as text. Ready token ids pass through."""
        cells = list(self.columns[column])
        for row, cell in enumerate(cells):
            if cell is None or isinstance(cell, list | dict | bool):
                found = "is missing" if cell is None else f"holds a {type(cell).__name__}, not text"
                raise self.error(row, f"{column!r} {found}. Correct or remove the row.")
        return cells


@dataclass(frozen=True, slots=True)
class Example:
    ids: np.ndarray
    segments: np.ndarray | None = None
    target: Any = None
    truncated: bool = False
