"""Rows that a model can learn, so that a falling loss shows that training works."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from zoo.api import HeadConfig, Split

# Heads that need text get one number for every so many tokens of room.
_TOKENS_A_WORD = 8


def counting_rows(split: Split, count: int, length: int, vocab_size: int, head: HeadConfig) -> Iterator[dict[str, Any]]:
    """Each row counts upwards from a random id, within the half of the vocabulary that its label names."""
    half = max(1, vocab_size // 2)
    for row, start in enumerate(np.random.default_rng(int(split != "train")).integers(half, size=count)):
        label = row % 2
        ids = ((start + np.arange(length)) % half + label * (vocab_size - half)).astype(np.int32)
        words = [str(number) for number in ids[: max(2, length // _TOKENS_A_WORD)]]
        yield head.synthetic_row(words, label) or {"text": ids, "label": str(label)}
