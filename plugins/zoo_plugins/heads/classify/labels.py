"""Label names, and how the cells of a label column are matched to them."""

import re
from collections.abc import Sequence
from typing import Self

from zoo.api import ZooError, listed
from zoo.data import Table

_WHOLE_NUMBER = re.compile(r"([+-]?\d+)(?:[.,]0+)?")


class Labels:
    """Matching ignores letter case, surrounding space, and the zeros in `1.0`."""

    def __init__(self, names: Sequence[object], *, numbered: bool) -> None:
        self.names, self.numbered = [_spelled(name) for name in names], numbered
        self._index = {name.casefold(): index for index, name in enumerate(self.names)}
        if len(self._index) < max(2, len(self.names)):
            raise ZooError(
                f"Classifying needs two or more different labels, not: {listed(self.names)}. Set head.labels."
            )
        if numbered and not any(_WHOLE_NUMBER.fullmatch(name) for name in self.names):
            self._index |= {str(index): index for index in range(len(self.names))}

    @classmethod
    def found_in(cls, table: Table, column: str) -> Self:
        names = list({name.casefold(): name for name in reversed(_cells(table, column))}.values())
        numeric = all(_WHOLE_NUMBER.fullmatch(name) for name in names)
        if not numeric and any(re.fullmatch(r"[+-]?\d*[.,]\d+", name) for name in names) and len(names) > 20:
            raise ZooError(f"The column {column!r} of {table.source} holds measurements, not labels. Set data.label.")
        return cls(sorted(names, key=int if numeric else str.casefold), numbered=False)

    @property
    def are_placeholders(self) -> bool:
        return self.names == [f"LABEL_{index}" for index in range(len(self.names))]

    def same_as(self, other: Self) -> bool:
        return [name.casefold() for name in self.names] == [name.casefold() for name in other.names]

    def knows_any(self, table: Table, column: str) -> bool:
        return any(name.casefold() in self._index for name in _cells(table, column))

    def indices(self, table: Table, column: str) -> list[int]:
        names = _cells(table, column)
        if unknown := [row for row, name in enumerate(names) if name.casefold() not in self._index]:
            raise table.error(
                unknown[0],
                f"the label {names[unknown[0]]!r} is not one of the model's: {listed(self.names, limit=20)}"
                f"{_others(unknown)}. Correct the data, or train a new head with head.labels=[...] naming them all.",
            )
        return [self._index[name.casefold()] for name in names]


def _cells(table: Table, column: str) -> list[str]:
    cells = table.columns[column]
    names = ["" if cell is None or isinstance(cell, list | dict) else _spelled(cell) for cell in cells]
    if blank := [row for row, name in enumerate(names) if not name]:
        raise table.error(blank[0], f"{column!r} holds no single label{_others(blank)}. Label or remove the row.")
    return names


def _spelled(label: object) -> str:
    name = str(label).strip()
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(name)) else name


def _others(rows: Sequence[int]) -> str:
    return f" (likewise {len(rows) - 1:,} later rows)" if len(rows) > 1 else ""
