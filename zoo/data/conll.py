"""CoNLL column files: a word on each line, and an empty line after each sentence."""

import re
from collections.abc import Iterator
from itertools import groupby

from zoo.data import limits
from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError

_NOT_A_WORD = re.compile(r"-DOCSTART-|# [\w.]+ = ")
_HEADER = re.compile(r"(word|token)s?\b.{0,200}\b(tag|label|ner|ner_tag)s?\s*$", re.IGNORECASE)


def conll_rows(file: TextFile) -> Iterator[Row]:
    """A row is a sentence. The first column is `tokens`, the last `tags`, and any between are `column 2` and so on."""
    lines = (
        (n, line) for n, line in enumerate(file, 1) if not (_NOT_A_WORD.match(line) or (n == 1 and _HEADER.match(line)))
    )
    width = first = None
    for blank, group in groupby(lines, lambda item: not item[1].strip()):
        if blank:
            continue
        words, size = {}, 0
        for number, line in group:
            if (size := size + len(line)) > limits.SENTENCE_CHARACTERS:
                raise ZooError(
                    f"{file}, line {number}: a sentence of over {limits.SENTENCE_CHARACTERS:,} characters. "
                    "Put an empty line after each sentence."
                )
            parts = line.rstrip("\n").split("\t" if "\t" in line else " ")
            words[number] = cells = [cell for part in parts if (cell := part.strip(" "))]
            width, first = width or len(cells), first or number
            if len(cells) != width:
                raise ZooError(
                    f"{file}, line {number}: {len(cells)} columns, but line {first} has {width}. "
                    "Put one word on each line, followed by its tag."
                )
        columns = list(map(list, zip(*words.values(), strict=True)))
        names = ["tokens", *(f"column {index}" for index in range(2, len(columns))), "tags"]
        yield f"{file}, line {next(iter(words))}", dict(zip(names, columns, strict=False))
