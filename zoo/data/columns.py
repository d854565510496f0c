"""Which column of a table plays which role."""

import logging
import re
from collections.abc import Mapping, Sequence

from zoo.api import DataConfig
from zoo.data.table import Table
from zoo.errors import ZooError, listed, suggest

log = logging.getLogger(__name__)

_LABELS = ("label", "labels", "goldlabel", "class", "target", "category", "sentiment", "intent")
_TEXTS = ("text", "sentence", "review", "content", "document", "comment", "tweet", "message")
_PAIRS = (
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text1", "text2"),
    ("texta", "textb"),
)
_IDENTIFIER = re.compile(r"(.*[ _-])?(id|idx|index)|.*[a-z](?-i:ID|Id)|unnamed: \d+", re.IGNORECASE)


class Columns:
    """Takes a role's column from the config, else from an earlier table or the saved model, else by inference."""

    def __init__(self, config: DataConfig, remembered: Mapping[str, str]) -> None:
        self._given = {role: name for role in ("text", "text_pair", "label") if (name := getattr(config, role))}
        # Role -> column, as first used.
        self.used = dict(remembered)

    def label(self, table: Table) -> str:
        name = self._known(table, "label")
        if name is None:
            free = self._free(table)
            named = [name for name in free if _folded(name) == "label"] or [n for n in free if _folded(n) in _LABELS]
            name = self._only(table, "label", named or [n for n in free if _is_categorical(table.columns[n])])
        if _folded(name) not in _LABELS and name in table.columns[name]:
            raise ZooError(f"{table.source} seems to have no header: its first row reads like data. Add column names.")
        self.used.setdefault("label", name)
        return name

    def texts(self, table: Table, *, label: str | None = None, pair: bool | None = None) -> list[str]:
        """One column or two. `pair` demands one or the other."""
        first, second = self._known(table, "text"), self._known(table, "text_pair")
        if "text" in self.used and "text" not in self._given and pair is None:
            pair = "text_pair" in self.used
        if pair is False:
            second = None
        elif "text_pair" in self.used and not (first and second):
            # Inferring could swap the two.
            wanted = f"{self.used['text']!r} and {self.used['text_pair']!r}"
            raise ZooError(
                f"The model reads the columns {wanted}, but {table.source} has {listed(map(repr, table.columns))}. "
                "Set data.text and data.text_pair to their counterparts, in that order."
            )
        free = [name for name in self._free(table) if name != label]
        by_folded = {_folded(name): name for name in free}
        pairs = [[by_folded[a], by_folded[b]] for a, b in _PAIRS if a in by_folded and b in by_folded]
        if not (first or second) and len(pairs) == 1:
            if pair is False:
                self._only(table, "text", pairs[0])
            first, second = pairs[0]
        free = [name for name in free if name not in (first, second) and _is_text(table.columns[name])]
        first = first or self._only(table, "text", [name for name in free if _folded(name) in _TEXTS] or free)
        if pair and not second:
            second = self._only(table, "text_pair", [name for name in free if name != first])

        names = [first, second] if second else [first]
        if "text" not in self.used or "text" in self._given:
            self.used.pop("text_pair", None)
            self.used.update(zip(("text", "text_pair"), names, strict=False))
        return names

    def _known(self, table: Table, role: str) -> str | None:
        name = self._given.get(role) or self.used.get(role)
        if name is None or name in table.columns:
            return name
        matches = [column for column in table.columns if _folded(column) == _folded(name)]
        if len(matches) != 1 and role in self._given:
            raise ZooError(f"data.{role}: {table.source} has no column {name!r}. {suggest(name, table.columns)}")
        return matches[0] if len(matches) == 1 else None

    def _free(self, table: Table) -> list[str]:
        taken = {_folded(name) for name in self._given.values()}
        return [name for name in table.columns if _folded(name) not in taken and not _IDENTIFIER.fullmatch(name)]

    def _only(self, table: Table, role: str, candidates: Sequence[str]) -> str:
        if len(candidates) != 1:
            pair = " For a pair of texts, also set data.text_pair." if role == "text" and candidates else ""
            raise ZooError(
                f"Cannot tell which column of {table.source} holds the {role.replace('_', ' ')}. "
                f"Set data.{role} to one of: {listed(map(repr, table.columns), limit=20)}.{pair}"
            )
        return candidates[0]


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _is_categorical(cells: Sequence[object]) -> bool:
    return 1 < len({str(cell) for cell in cells}) <= len(cells) / 2


def _is_text(cells: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or re.search(r"[^\W\d]", cell) for cell in cells if cell is not None)
