"""Entities from tags, as the CoNLL evaluation script reads them. IOB1, IOB2, BIOES and BILOU all work."""

import re
from collections.abc import Iterator, Sequence

_TAG = re.compile(r"([BIESLU])[-_](.+)", re.IGNORECASE)


def is_entity_tag(tag: str) -> bool:
    return bool(_TAG.fullmatch(tag))


def entities(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Each entity's type, first word, and the word after its last."""
    current, start = None, 0
    for index, tag in enumerate([*tags, "O"]):
        match = _TAG.fullmatch(tag)
        mark, kind = (match[1].upper(), match[2]) if match else ("O", None)
        if current is not None and (kind != current or mark in "BSU"):
            yield current, start, index
            current = None
        if kind is not None and current is None:
            current, start = kind, index
        if current is not None and mark in "ESLU":
            yield current, start, index + 1
            current = None
