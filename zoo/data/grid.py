"""Rows of cells under a header, as a spreadsheet has them: with titles above the header, and empty rows anywhere."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from zoo.data import limits
from zoo.data.columns import has_usual_name
from zoo.data.table import Row
from zoo.errors import ZooError, listed, quoted

log = logging.getLogger(__name__)

# Rows that the header is judged by.
SAMPLE = 200


class Cells(NamedTuple):
    """A row that is not empty."""

    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def named_rows(rows: Iterator[Cells], prefix: str, remedy: str) -> Iterator[Row]:
    """A row's place is its number after `prefix`. `remedy` is for a row that does not fit the header."""
    opening = list(islice(rows, SAMPLE))
    if not (sample := from_header(opening)):
        return
    header = sample[0]
    titles = [cell.strip() for cell in header.cells]
    if len(titles) > limits.COLUMNS:
        raise ZooError(f"{prefix}{header.line}: over {limits.COLUMNS:,} columns. Remove unused ones.")
    if repeated := [title for title, count in Counter(titles).items() if title and count > 1]:
        raise ZooError(f"{prefix}{header.line}: two columns are named {quoted(repeated[0])}. Rename one.")
    if above := opening[: len(opening) - len(sample)]:
        skipped = listed((quoted(" ".join(row.cells).strip()) for row in above), limit=3)
        log.info(f"{prefix}{header.line} is the header. Skipped above it: {skipped}.")

    complete = all(titles)
    for line, cells in chain(sample, rows):
        # Files joined end to end repeat their header, and may repeat their byte-order mark.
        if cells[0].removeprefix("\ufeff") == header.cells[0] and cells[1:] == header.cells[1:]:
            continue
        if complete and len(cells) == len(titles):
            yield f"{prefix}{line}", dict(zip(titles, cells, strict=True))
            continue
        if "".join(cells[len(titles) :]).strip() or any(titles[len(cells) :]):
            raise ZooError(f"{prefix}{line}: {len(cells)} cells, but the header has {len(titles)}. {remedy}")
        named = enumerate(zip(titles, cells, strict=False))
        yield f"{prefix}{line}", {title or f"Unnamed: {n}": cell for n, (title, cell) in named if title or cell.strip()}


def from_header(rows: Iterable[Cells]) -> list[Cells]:
    """The first rows, without the titles above the header.

    A title fills one cell, or few before an empty row or a row of usual column names.
    """
    sample = list(islice(rows, SAMPLE))
    counts = Counter(row.filled for row in sample)
    usual = max(counts, key=lambda filled: (counts[filled], filled), default=0)
    while len(sample) > 1 and sample[0].filled < usual:
        first = sample[0]
        beside_index = not first.cells[0] and len(first.cells) == usual == first.filled + 1
        adjacent = first.filled > 1 and sample[1].line == first.line + 1
        if (beside_index or adjacent) and (has_usual_name(first.cells) or not has_usual_name(sample[1].cells)):
            break
        del sample[0]
    return sample
