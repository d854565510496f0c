"""Rows as read from a source, and the examples that a head makes of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from zoo.data import limits
from zoo.data.text import TextFile
from zoo.errors import ZooError, listed

# A line of the table's source, or a full description such as "a.xlsx, row 3".
Place = int | str
# Where a row starts, and its cells by column.
Row = tuple[Place, Mapping[str, Any]]
# A streamed table ends early once it holds about this many characters or ids.
_TABLE_SIZE = 8_000_000


@dataclass(frozen=True)
class Table:
    """Cells by column. A cell is text, a JSON value, None where absent, or an array of ready token ids."""

    source: str
    columns: Mapping[str, Sequence[Any]]
    # Where each row starts.
    lines: Sequence[Place]
    # Whether each row is a plain text file, which only `texts` and `documents` read.
    plain: bool = False
    # Whether more rows may follow in another table.
    partial: bool = False

    @classmethod
    def stream(cls, source: str, rows: Iterable[Row], size: int | None) -> Iterator["Table"]:
        """Tables of at most `size` rows, or one of all. Each has every column of those before it."""
        names: dict[str, None] = {}
        places: list[Place] = []
        held: list[Mapping[str, Any]] = []
        weight = 0

        def table(*, partial: bool) -> "Table":
            return cls(source, {name: [cells.get(name) for cells in held] for name in names}, places, partial=partial)

        for place, cells in rows:
            width = max(len(names), len(cells))
            if size and (len(held) == size or weight + 8 * width * len(held) > _TABLE_SIZE):
                yield table(partial=True)
                places, held, weight = [], [], 0
            own = _weight(cells.values())
            if not cells.keys() <= names.keys():
                names |= dict.fromkeys(cells)
            if len(names) > limits.COLUMNS:
                raise ZooError(f"{_described(source, place)}: over {limits.COLUMNS:,} columns. Remove unused ones.")
            if own > limits.ROW_CHARACTERS:
                raise ZooError(
                    f"{_described(source, place)}: over {limits.ROW_CHARACTERS:,} characters. Split the row."
                )
            places.append(place)
            held.append(cells)
            weight += own
        if not held:
            raise ZooError(f"{source} has no rows. Give some data.")
        yield table(partial=False)

    def __len__(self) -> int:
        return len(self.lines)

    def error(self, row: int, problem: str) -> ZooError:
        return ZooError(f"{_described(self.source, self.lines[row])}: {problem}")

    def likewise(self, rows: Sequence[int]) -> str:
        """Words that name further rows with the same fault."""
        if not rows:
            return ""
        places = (_described(self.source, self.lines[row]).removeprefix(f"{self.source}, ") for row in rows)
        return f" (and {len(rows):,} {'or more' if self.partial else 'more'} like it: {listed(places, limit=5)})"

    def require_tokens(self, column: str, examples: Sequence["Example"]) -> None:
        """Refuse a row whose example, one for each row, came out with no tokens."""
        for row, example in enumerate(examples):
            if not len(example.ids):
                raise self.error(row, f"{column!r} is empty. Fill in or remove the row.")

    def texts(self, column: str) -> list[Any]:
        """The column's cells as text. Ready token ids pass through."""
        return [cell.read() if self.plain else cell for cell in self.documents(column)]

    def documents(self, column: str) -> Sequence[Any]:
        """The same, but a plain text file is left for the tokenizer to read bit by bit."""
        cells = self.columns[column]
        for row, cell in enumerate(cells):
            if not isinstance(cell, (str, np.ndarray, TextFile)):
                found = "is missing" if cell is None else f"holds a {type(cell).__name__}, not text"
                raise self.error(row, f"{column!r} {found}. Correct or remove the row.")
        return cells


@dataclass(frozen=True, slots=True)
class Example:
    ids: np.ndarray
    segments: np.ndarray | None = None
    # Whatever the head needs besides: JSON values, numpy arrays, and named tuples or dataclasses of those.
    target: Any = None
    # The table's row, for heads that make several examples of one.
    row: int = 0
    truncated: bool = False


def by_row(examples: Sequence[Example], outputs: Sequence[np.ndarray]) -> Iterator[list[tuple[Example, np.ndarray]]]:
    """The examples of each row of a table, such as its windows, with their outputs."""
    for _, group in groupby(zip(examples, outputs, strict=True), lambda pair: pair[0].row):
        yield list(group)


def _described(source: str, place: Place) -> str:
    return place if isinstance(place, str) else f"{source}, line {place}"


def _weight(cells: Iterable[Any]) -> int:
    total = 0
    for cell in cells:
        if isinstance(cell, (str, np.ndarray)):
            total += len(cell)
        elif isinstance(cell, (list, dict)):
            total += len(cell) + _weight(cell.values() if isinstance(cell, dict) else cell)
    return total
