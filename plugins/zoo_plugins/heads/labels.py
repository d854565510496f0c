"""Label names, and how the labels in a table are matched to them."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self, TypeVar

from zoo.api import ZooError, listed, quoted
from zoo.data import Table
from zoo.nn import TaskSetup
from zoo_plugins.heads.labelled import Labelled

_WHOLE_NUMBER = re.compile(r"([+-]?\d{1,100})(?:[.,]0+)?")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+")

# The labels of each row of a table.
Cells = Sequence[Sequence[object]]
Config = TypeVar("Config", bound=Labelled)


class Labels:
    """Matching ignores letter case, surrounding space, and the zeros in `1.0`."""

    def __init__(self, names: Sequence[object], *, numbered: bool) -> None:
        self.names, self.numbered = [_spelled(name) for name in names], numbered
        self._index = {name.casefold(): index for index, name in enumerate(self.names)}
        if len(self._index) < max(2, len(self.names)):
            raise ZooError(f"The head needs two or more different labels, not: {listed(self.names)}. Set head.labels.")
        if numbered and not any(_WHOLE_NUMBER.fullmatch(name) for name in self.names):
            self._index |= {str(index): index for index in range(len(self.names))}

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def found_in(cls, labels: Sequence[str]) -> Self:
        spellings = [_spelled(label) for label in labels]
        names = list({name.casefold(): name for name in reversed(spellings)}.values())
        if sum(bool(_FRACTION.fullmatch(name)) for name in names) > 10:
            raise ZooError(f"The labels look like measurements: {listed(names, limit=4)}. Use head=regress.")
        numeric = all(_WHOLE_NUMBER.fullmatch(name) for name in names)
        return cls(sorted(names, key=int if numeric else str.casefold), numbered=False)

    def same_as(self, other: Self) -> bool:
        """Whether a head trained on these can serve `other`: the names agree, or these are mere placeholders."""
        names = [name.casefold() for name in self.names]
        return names in ([name.casefold() for name in other.names], [f"label_{index}" for index in range(len(other))])

    def find(self, label: object) -> int | None:
        return self._index.get(_spelled(label).casefold())

    def indices(self, table: Table, cells: Cells) -> list[tuple[int, ...]]:
        known: dict[object, Any] = {label: self.find(label) for label in {label for row in cells for label in row}}
        if unknown := [(row, label) for row, labels in enumerate(cells) for label in labels if known[label] is None]:
            row, label = unknown[0]
            others = list(dict.fromkeys(quoted(other) for _, other in unknown))[1:]
            raise table.error(
                row,
                f"the label {quoted(label)} is not one of the model's: {listed(self.names, limit=20)}"
                f"{table.likewise([row for row, _ in unknown[1:]])}. "
                f"{f'Also unknown: {listed(others)}. ' if others else ''}"
                "Correct the data, or train a new head with head.labels=[...] naming them all.",
            )
        # Tuples, which the garbage collector soon stops looking at.
        return [tuple(map(known.__getitem__, row)) for row in cells]

    def stored_config(self) -> dict[str, Any]:
        return {"id2label": dict(enumerate(self.names)), "label2id": {name: i for i, name in enumerate(self.names)}}


def settle(config: Config, setup: TaskSetup, cells: Callable[[Table], Cells]) -> tuple[Config, Labels, bool]:
    """The full settings, the labels, and whether the checkpoint's head already scores those."""
    stored, merged = setup.stored, config.over(setup.stored)
    training = setup.collect(lambda table: (str(label) for row in cells(table) for label in row))
    trained = None
    if isinstance(stored, Labelled) and stored.labels is not None:
        trained = Labels(stored.labels, numbered=bool(merged.numbered))
    if config.labels is not None:
        labels = Labels(config.labels, numbered=config.numbered is not False)
    elif trained and (training is None or any(trained.find(label) is not None for label in training)):
        labels = trained
    elif training is not None:
        labels, trained = Labels.found_in(training), None
    else:
        raise ZooError(f"The checkpoint has no trained {config.name} head. Run `zoo train` with it first.")
    inherits = trained is not None and trained.same_as(labels)
    return replace(merged, labels=list(labels.names), numbered=labels.numbered), labels, inherits


def require_labels(table: Table, column: str, cells: Cells, blanks: Sequence[str] = ("",)) -> Cells:
    """Refuse rows in which a label is absent, blank, or not a plain value."""
    bad = list(
        dict.fromkeys(
            row
            for row, labels in enumerate(cells)
            for label in labels
            if not isinstance(label, (str, int, float)) or _spelled(label) in blanks
        )
    )
    if bad:
        raise table.error(
            bad[0], f"{column!r} holds no usable label{table.likewise(bad[1:])}. Label or remove the row."
        )
    return cells


@lru_cache(4096, typed=True)
def _spelled(label: object) -> str:
    name = unicodedata.normalize("NFC", str(label)).strip()
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(name)) else name
