"""Rows that a model can learn, so that a falling loss shows that training works."""

import numpy as np

from zoo.api import Split
from zoo.data import Table


def counting_rows(split: Split, rows: int, length: int, vocab_size: int) -> Table:
    """Each row counts upwards from a random id, within the half of the vocabulary that its label names."""
    half = max(1, vocab_size // 2)
    labels = np.arange(rows) % 2
    starts = np.random.default_rng(int(split == "eval")).integers(half, size=rows)
    ids = ((starts[:, None] + np.arange(length)) % half + labels[:, None] * (vocab_size - half)).astype(np.int32)
    return Table("synthetic data", {"text": list(ids), "label": [str(label) for label in labels]}, range(1, rows + 1))
