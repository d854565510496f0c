"""CSV and TSV as people save them: any usual separator, titles above the header, empty rows and bare quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Literal

from zoo.data import limits
from zoo.data.grid import SAMPLE, Cells, from_header, named_rows
from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError

_SEPARATORS = "\t,;|"
# Characters that the separator is judged by, beyond the first lines.
_OPENING = 200_000
_DECLARATION = re.compile(r'sep=([^"\n ])\n')


def delimited_rows(file: TextFile, usual: str) -> Iterator[Row]:
    csv.field_size_limit(limits.ROW_CHARACTERS)
    opening: list[str] = []
    size = 0
    for number, line in enumerate(islice(file, 5 * SAMPLE), 1):
        if number == 1 and max(map(line.count, _SEPARATORS)) >= limits.COLUMNS:
            raise ZooError(f"{file}, line 1: over {limits.COLUMNS:,} columns. Remove unused ones.")
        opening.append(line)
        if (size := size + len(line)) > _OPENING and number > 10:
            break
    declared = _DECLARATION.fullmatch(opening[0]) if opening else None
    separator = declared[1] if declared else _separator(opening, usual)
    rows = _rows(file, separator, quotes=separator != "\t" or _is_quoted(file), strict=True)
    remedy = f"Fill in missing cells, and put quotes around a cell that contains {separator!r}."
    return named_rows(rows, f"{file}, line ", remedy)


def _rows(lines: Iterable[str], separator: str, *, quotes: bool, strict: bool = False) -> Iterator[Cells]:
    """The rows that are not empty."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, strict=strict, skipinitialspace=separator != "\t")
    line = 1
    try:
        for cells in reader:
            if "".join(cells).strip() and not (line == 1 and cells[0] == "sep="):
                yield Cells(line, cells)
            line = reader.line_num + 1
    except csv.Error:
        if strict:
            raise _BadQuotes(
                f'{lines}, line {line}: a quoted cell does not end where it should. Write " inside it as "".'
            ) from None


class _BadQuotes(ZooError):
    pass


def _separator(lines: list[str], usual: str) -> str:
    """The one that splits most rows as it splits the header. Ties go to the usual one."""

    def agreement(separator: str, quotes: bool) -> int:
        everything = list(islice(_rows(lines, separator, quotes=quotes), SAMPLE))
        rows = from_header(everything)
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
    header = from_header(_rows(file, "\t", quotes=False))[0]
    fits = Counter(
        row.line < header.line or len(row.cells) == len(header.cells) for row in _rows(file, "\t", quotes=False)
    )
    return fits[False] > 0 or fits[True] == quoted or len(header.cells) == 1


def _is_header(row: Cells, first: Cells) -> bool:
    """A single column of text often holds commas, and then its own header looks like a title above the first row."""
    under_name = row.line == first.line + 1 and first.cells[0].isidentifier() and first.cells[0].islower()
    return row == first or (not under_name and all(re.fullmatch(r"[\w .-]{0,30}", cell) for cell in row.cells))
