"""CSV and TSV as people save them: any usual separator, titles above the header, empty rows and bare quotes."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from zoo.data.table import Table
from zoo.errors import ZooError

_SEPARATORS = "\t,;|"
# Rows that the separator and the header are judged by.
_SAMPLE = 200
_LONGEST_CELL = 1 << 30


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def parse_delimited(text: str, source: str, usual: str) -> Table:
    csv.field_size_limit(_LONGEST_CELL)
    if declared := re.match(r"sep=(.)\n", text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator(text, usual)
    rows = _split(text, source, separator)
    if not rows:
        return Table(source, {}, [])
    start = _header_index(rows)
    header, body = rows[start], rows[start + 1 :]
    names = [cell.strip() for cell in header.cells]
    for row in body:
        if any(cell.strip() for cell in row.cells[len(names) :]) or any(names[len(row.cells) :]):
            raise ZooError(
                f"{source}, line {row.line}: {len(row.cells)} cells, but the header on line {header.line} has "
                f"{len(names)}. Fill in missing cells, and put quotes around a cell that contains {separator!r}."
            )

    columns = {}
    body = [row for row in body if row.cells != header.cells]  # Files joined end to end repeat their header.
    for index, name in enumerate(names):
        cells = [row.cells[index] if index < len(row.cells) else "" for row in body]
        if name in columns:
            raise ZooError(f"{source}, line {header.line}: two columns are named {name!r}. Rename one.")
        if name or any(cell.strip() for cell in cells):
            columns[name or f"Unnamed: {index}"] = cells
    return Table(source, columns, [row.line for row in body])


def _rows(text: str, separator: str, *, quotes: bool, strict: bool = False) -> Iterator[_Row]:
    """The rows that are not empty."""
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(io.StringIO(text), delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise _BadQuotes(line) from None


class _BadQuotes(Exception):
    """Its argument is the line."""


def _separator(text: str, usual: str) -> str:
    """The one that splits most rows as it splits the header, which must look like one. Ties go to the usual one."""

    def agreement(separator: str) -> int:
        rows = list(islice(_rows(text, separator, quotes=separator != "\t"), _SAMPLE))
        if not rows:
            return 0
        start = _header_index(rows)
        width = len(rows[start].cells)
        # Text in a single column often holds commas, but the header above it does not.
        if width < 2 or (separator != usual and start and len(rows[0].cells) == 1 and rows[0].cells[0].isidentifier()):
            return 0
        count = sum(len(row.cells) == width for row in rows[start:])
        return count if separator == usual or 2 * count > len(rows) else 0

    return max(usual + _SEPARATORS, key=agreement)


def _split(text: str, source: str, separator: str) -> list[_Row]:
    """GLUE's TSV files use quotes as plain characters. Spreadsheets use them around cells."""
    bare = list(_rows(text, separator, quotes=False)) if separator == "\t" else []
    if bare and '"' not in text:
        return bare
    bare_fits = bool(bare) and len({len(row.cells) for row in bare[_header_index(bare) :]}) == 1
    try:
        quoted = list(_rows(text, separator, quotes=True, strict=True))
    except _BadQuotes as error:
        if bare:
            return bare
        raise ZooError(
            f'{source}, line {error.args[0]}: a quoted cell does not end where it should. Write a " inside it as "".'
        ) from None
    # A quote that opens one row's text and another that closes a later row's would swallow the rows between.
    return bare if bare_fits and len(bare) != len(quoted) else quoted


def _header_index(rows: list[_Row]) -> int:
    """Titles above the header fill one cell, or under half as many as the rows below."""
    usual = Counter(row.filled for row in rows[:_SAMPLE]).most_common()
    most = max(filled for filled, count in usual if count == usual[0][1])
    return next(index for index, row in enumerate(rows) if row.filled >= max(min(most, 2), most / 2))
