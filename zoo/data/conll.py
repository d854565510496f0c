"""CoNLL column files: a word on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby

from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError

_NOT_A_WORD = re.compile(r"-DOCSTART-|# [\w.]+ = ")
_HEADER = re.compile(r"(word|token)s?\b.*\b(tag|label|ner|ner_tag)s?\s*$", re.IGNORECASE)


def conll_rows(file: TextFile) -> Iterator[Row]:
    """A row is a sentence. The first column is `tokens`, the last `tags`, and any between are `column 2` and so on."""
    lines = (
        (n, line) for n, line in enumerate(file, 1) if not (_NOT_A_WORD.match(line) or (n == 1 and _HEADER.match(line)))
    )
    width = first = None
    for blank, group in groupby(lines, lambda item: not item[1].strip()):
        if blank:
            continue
        words = {
            number: re.split(r" *\t[\t ]*" if "\t" in line else " +", line.strip(" \t\n")) for number, line in group
        }
        for number, cells in words.items():
            width, first = width or len(cells), first or number
            if len(cells) != width:
                raise ZooError(
                    f"{file}, line {number}: {len(cells)} columns, but line {first} has {width}. "
                    "Put one word on each line, followed by its tag."
                )
        columns = list(map(list, zip(*words.values(), strict=True)))
        names = ["tokens", *(f"column {index}" for index in range(2, len(columns))), "tags"]
        yield next(iter(words)), dict(zip(names, columns, strict=False))
