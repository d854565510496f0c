"""Which column of a table plays which role."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import overload

from zoo.api import DataConfig
from zoo.data.table import Table
from zoo.errors import ZooError, listed, quoted, suggest

_LABELS = ("label", "labels", "goldlabel", "class", "target", "category", "sentiment", "intent")
_TEXTS = ("text", "sentence", "review", "content", "document", "comment", "tweet", "message")
_PAIRS = (
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("anchor", "positive"),
    ("query", "passage"),
    ("text1", "text2"),
    ("texta", "textb"),
)
_USUAL = {*_LABELS, *_TEXTS, *(name for pair in _PAIRS for name in pair), "prompt", "instruction", "tokens"}
_IDENTIFIER = re.compile(r"(.*[ _-])?(id|idx|index)|.*[a-z](?-i:ID|Id)|unnamed: \d+|__index_level_\d+__", re.IGNORECASE)


class Columns:
    """Takes a role's column from the config, else from an earlier table or the saved model, else by inference."""

    def __init__(self, config: DataConfig, remembered: Mapping[str, str]) -> None:
        self._given = {role: name for role in ("text", "text_pair", "label") if (name := getattr(config, role))}
        self._remembered = remembered
        self.forget()

    def forget(self) -> None:
        """Let the next table be read as if it were the first."""
        # Role -> column, as first used.
        self.used = dict(self._remembered)

    def expected(self, role: str) -> str:
        """The name under which a new table's column is sure to be taken for this role."""
        return self._given.get(role) or self.used.get(role) or role

    def label(self, table: Table, usual: Sequence[str] = (), *, numeric: bool = False) -> str:
        """By name, else the only column of few values, or of numbers if `numeric`."""
        if table.plain:
            raise ZooError(
                f"{table.source} is read as plain text, which has no labels. If it is a table, set data.format."
            )
        name = self.named(table, "label", ["label", *usual], required=False)
        if name is None:
            free = self._free(table)
            fitting = [n for n in free if (not _is_text(table.columns[n]) if numeric else _is_categorical(table, n))]
            name = self._only(table, "label", [name for name in free if folded(name) in _LABELS] or fitting)
        if folded(name) not in _LABELS and (name in table.columns[name] or not _is_text([name])):
            raise ZooError(f"{table.source} seems to have no header: its first row reads like data. Add column names.")
        self.used.setdefault("label", name)
        return name

    @overload
    def named(self, table: Table, role: str, usual: Sequence[str]) -> str: ...

    @overload
    def named(self, table: Table, role: str, usual: Sequence[str], *, required: bool) -> str | None: ...

    def named(self, table: Table, role: str, usual: Sequence[str], *, required: bool = True) -> str | None:
        """The column for a role that goes by one of a few `usual` names, the first preferred."""
        by_folded = {folded(name): name for name in self._free(table)}
        name = self._known(table, role) or next(
            (by_folded[n] for n in map(folded, [*usual, role]) if n in by_folded), None
        )
        if name is None:
            return self._only(table, role, []) if required else None
        self.used.setdefault(role, name)
        return name

    def texts(self, table: Table, *, skip: Sequence[str] = (), pair: bool | None = None) -> list[str]:
        """One column or two. `pair` demands one or the other."""
        first, second = self._known(table, "text"), self._known(table, "text_pair")
        if "text" in self.used and "text" not in self._given and pair is None:
            pair = "text_pair" in self.used
        if pair is False:
            if "text_pair" in table.columns and "text" not in self._given:
                raise ZooError(f"{table.source} holds pairs of texts, but one is expected. Set data.text to choose it.")
            second = None
        elif "text_pair" in self.used and not (first and second):
            # Inferring could swap the two.
            wanted = f"{self.used['text']!r} and {self.used['text_pair']!r}"
            raise ZooError(
                f"The model reads the columns {wanted}, but {table.source} has {listed(map(repr, table.columns))}. "
                "Set data.text and data.text_pair to their counterparts, in that order."
            )
        free = [
            name
            for name in self._free(table)
            if name not in (*skip, self.used.get("label")) and folded(name) not in _LABELS
        ]
        by_folded = {folded(name): name for name in free}
        pairs = [[by_folded[a], by_folded[b]] for a, b in _PAIRS if a in by_folded and b in by_folded]
        if not (first or second) and len(pairs) == 1:
            if pair is False:
                self._only(table, "text", pairs[0])
            first, second = pairs[0]
        free = [name for name in free if name not in (first, second) and _is_text(table.columns[name])]
        if not first:
            first = self._only(table, "text", [name for name in free if folded(name) in _TEXTS] or free)
            if len(first.split()) > 2:
                raise ZooError(
                    f"{table.source} seems to have no header: {quoted(first)} reads like data. "
                    "Add column names or, if that is one, set data.text to it."
                )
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
        matches = [column for column in table.columns if folded(column) == folded(name)]
        if len(matches) != 1 and role in self._given:
            raise ZooError(f"data.{role}: {table.source} has no column {name!r}. {suggest(name, table.columns)}")
        return matches[0] if len(matches) == 1 else None

    def _free(self, table: Table) -> list[str]:
        taken = {folded(name) for name in self._given.values()}
        return [name for name in table.columns if folded(name) not in taken and not _IDENTIFIER.fullmatch(name)]

    def _only(self, table: Table, role: str, candidates: Sequence[str]) -> str:
        if len(candidates) != 1:
            pair = " For a pair of texts, also set data.text_pair." if role == "text" and candidates else ""
            raise ZooError(
                f"Cannot tell which column of {table.source} holds the {role.replace('_', ' ')}. "
                f"Set data.{role} to one of: {listed(map(repr, table.columns), limit=20)}.{pair}"
            )
        return candidates[0]


def has_usual_name(cells: Iterable[object]) -> bool:
    """Whether a row is likely to be a header."""
    return any(folded(str(cell)) in _USUAL for cell in cells)


def folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).casefold()


def _is_categorical(table: Table, name: str) -> bool:
    """A long file that is sorted by label has only one in its first table."""
    return (0 if table.partial else 1) < len({str(cell) for cell in table.columns[name]}) <= len(table) / 2


def _is_text(cells: Sequence[object]) -> bool:
    return any(not isinstance(cell, str) or re.search(r"[^\W\d]", cell) for cell in cells if cell is not None)
