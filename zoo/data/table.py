"""Rows as read from a source, and the examples that a head makes of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Self

import numpy as np

from zoo.errors import ZooError

# The line on which a row starts, and its cells by column.
Row = tuple[int, Mapping[str, Any]]


@dataclass(frozen=True)
class Table:
    """Cells by column. A cell is text, a JSON value, None where absent, or an array of ready token ids."""

    source: str
    columns: Mapping[str, Sequence[Any]]
    # The line of the file on which each row starts.
    lines: Sequence[int]
    # Whether this is a plain text file, held as a single cell.
    plain: bool = False

    @classmethod
    def of(cls, source: str, rows: Iterable[Row]) -> Self:
        columns: dict[str, list[Any]] = {}
        lines: list[int] = []
        for line, cells in rows:
            for name in cells:
                if name not in columns:
                    columns[name] = [None] * len(lines)
            for name, column in columns.items():
                column.append(cells.get(name))
            lines.append(line)
        return cls(source, columns, lines)

    @classmethod
    def stream(cls, source: str, rows: Iterable[Row], size: int | None) -> Iterator[Self]:
        """Tables of `size` rows, or one of all."""
        remaining = iter(rows)
        table = cls.of(source, islice(remaining, size))
        if not table:
            raise ZooError(f"{source} has no rows. Give some data.")
        while table:
            yield table
            table = cls.of(source, islice(remaining, size))

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, problem: str) -> ZooError:
        return ZooError(f"{self.source}, line {self.lines[row]}: {problem}")

    def require_tokens(self, column: str, examples: Sequence["Example"]) -> None:
        """Refuse a row whose example, one for each row, came out with no tokens."""
        for row, example in enumerate(examples):
            if not len(example.ids):
                raise self.error(row, f"{column!r} is empty. Fill in or remove the row.")

    def texts(self, column: str) -> list[Any]:
        """The column's cells as text. Ready token ids pass through."""
        cells = list(self.columns[column])
        for row, cell in enumerate(cells):
            if cell is None or not isinstance(cell, str | np.ndarray):
                found = "is missing" if cell is None else f"holds a {type(cell).__name__}, not text"
                raise self.error(row, f"{column!r} {found}. Correct or remove the row.")
        return cells


@dataclass(frozen=True, slots=True)
class Example:
    ids: np.ndarray
    segments: np.ndarray | None = None
    # Whatever the head needs besides.
    target: Any = None
    # The table's row, for heads that make several examples of one.
    row: int = 0
    truncated: bool = False


def by_row(examples: Sequence[Example], outputs: Sequence[np.ndarray]) -> Iterator[list[tuple[Example, np.ndarray]]]:
    """The examples of each row of a table, such as its windows, with their outputs."""
    for _, group in groupby(zip(examples, outputs, strict=True), lambda pair: pair[0].row):
        yield list(group)
