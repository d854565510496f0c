"""CSV and TSV as people save them: any usual separator, titles above the header, empty rows and bare quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError

_SEPARATORS = "\t,;|"
# Rows that the separator and the header are judged by.
_SAMPLE = 200
_LONGEST_CELL = 1 << 30
_DECLARATION = re.compile(r"sep=(.)\n")


class _Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def delimited_rows(file: TextFile, usual: str) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    opening = list(islice(file, 5 * _SAMPLE))
    declared = _DECLARATION.fullmatch(opening[0]) if opening else None
    separator = declared[1] if declared else _separator(opening, usual)
    quotes = separator != "\t" or _is_quoted(file)
    if not (sample := _from_header(_rows(opening, separator, quotes=quotes))):
        return
    header = sample[0]
    titles = [cell.strip() for cell in header.cells]
    if repeated := [title for title, count in Counter(titles).items() if title and count > 1]:
        raise ZooError(f"{file}, line {header.line}: two columns are named {repeated[0]!r}. Rename one.")

    for line, cells in _rows(file, separator, quotes=quotes, strict=True):
        # Files joined end to end repeat their header.
        if line <= header.line or cells == header.cells:
            continue
        if "".join(cells[len(titles) :]).strip() or any(titles[len(cells) :]):
            raise ZooError(
                f"{file}, line {line}: {len(cells)} cells, but the header on line {header.line} has {len(titles)}. "
                f"Fill in missing cells, and put quotes around a cell that contains {separator!r}."
            )
        named = enumerate(zip(titles, cells, strict=False))
        yield line, {title or f"Unnamed: {index}": cell for index, (title, cell) in named if title or cell.strip()}


def _rows(lines: Iterable[str], separator: str, *, quotes: bool, strict: bool = False) -> Iterator[_Row]:
    """The rows that are not empty."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=separator != "\t")
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (line == 1 and cells[0] == "sep="):
                yield _Row(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        raise _BadQuotes(
            f'{lines}, line {line}: a quoted cell does not end where it should. Write " inside it as "".'
        ) from None


class _BadQuotes(ZooError):
    pass


def _separator(lines: list[str], usual: str) -> str:
    """The one that splits most rows as it splits the header. Ties go to the usual one."""

    def agreement(separator: str, quotes: bool) -> int:
        everything = list(islice(_rows(lines, separator, quotes=quotes), _SAMPLE))
        rows = _from_header(everything)
        if not rows or len(rows[0].cells) < 2:
            return 0
        count = sum(len(row.cells) == len(rows[0].cells) for row in rows)
        return (
            count if separator == usual or (2 * count > len(everything) and _is_header(rows[0], everything[0])) else 0
        )

    return max(usual + _SEPARATORS, key=lambda s: max(agreement(s, True), agreement(s, s != "\t")))


def _is_quoted(file: TextFile) -> bool:
    """GLUE's TSV files use quotes as plain characters. Spreadsheets use them around cells."""
    if not any('"' in chunk for chunk in file.chunks()):
        return False
    try:
        quoted = sum(1 for _ in _rows(file, "\t", quotes=True, strict=True))
    except _BadQuotes:
        return False
    # A quote that opens one row's text and another that closes a later row's would swallow the rows between.
    header = _from_header(_rows(file, "\t", quotes=False))[0]
    fits = Counter(
        row.line < header.line or len(row.cells) == len(header.cells) for row in _rows(file, "\t", quotes=False)
    )
    return fits[False] > 0 or fits[True] == quoted or len(header.cells) == 1


def _from_header(rows: Iterable[_Row]) -> list[_Row]:
    """The first rows, without the titles above the header. A title fills one cell, or few before an empty row."""
    sample = list(islice(rows, _SAMPLE))
    counts = Counter(row.filled for row in sample)
    usual = max(counts, key=lambda filled: (counts[filled], filled), default=0)
    while len(sample) > 1 and sample[0].filled < usual:
        first = sample[0]
        beside_index = not first.cells[0] and len(first.cells) == usual == first.filled + 1
        if beside_index or (first.filled > 1 and sample[1].line == first.line + 1):
            break
        del sample[0]
    return sample


def _is_header(row: _Row, first: _Row) -> bool:
    """A single column of text often holds commas, and then its own header looks like a title above the first row."""
    under_name = row.line == first.line + 1 and first.cells[0].isidentifier() and first.cells[0].islower()
    return row == first or (not under_name and all(re.fullmatch(r"[\w .-]{0,30}", cell) for cell in row.cells))
