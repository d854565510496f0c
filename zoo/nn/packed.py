"""Rows of tokens laid end to end, and the padded rectangles that attention alone needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from zoo.data import Example

# Rows share a rectangle while they are at least this share of its width, or would be padded by only a few tokens.
_MIN_FILL, _FREE_PADDING = 0.7, 6


@dataclass(frozen=True)
class Packed:
    """`ids`, `positions` and `segments` are [T]. Row lengths and token indices stay on the host."""

    ids: Tensor
    positions: Tensor
    segments: Tensor
    lengths: np.ndarray
    # The ascending indices of the tokens whose hidden states the head reads. None means all.
    wanted: np.ndarray | None = None
    # The tokens that this stage has to return. None means all.
    kept: np.ndarray | None = None

    @classmethod
    def of(cls, examples: Sequence[Example]) -> Packed:
        def joined(arrays: list[np.ndarray]) -> Tensor:
            return torch.from_numpy(np.concatenate(arrays, dtype=np.int64))

        return cls(
            ids=joined([example.ids for example in examples]),
            positions=joined([np.arange(len(example.ids)) for example in examples]),
            segments=joined([np.zeros_like(e.ids) if e.segments is None else e.segments for e in examples]),
            lengths=np.array([len(example.ids) for example in examples]),
        )

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def lasts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - 1

    def wanting(self, tokens: np.ndarray) -> Packed:
        return replace(self, wanted=tokens)

    def to(self, device: torch.device) -> Packed:
        return replace(
            self, ids=self.ids.to(device), positions=self.positions.to(device), segments=self.segments.to(device)
        )

    @cached_property
    def final(self) -> Packed:
        """The batch as the last block sees it: only the wanted tokens need an output."""
        return self if self.wanted is None else replace(self, kept=self.wanted)

    def narrow(self, x: Tensor) -> Tensor:
        """The rows of x [T, ...] that this stage has to return."""
        return x if self.kept is None else x.index_select(0, torch.from_numpy(self.kept).to(x.device))

    @cached_property
    def tiling(self) -> Tiling:
        return _tile(self)


@dataclass(frozen=True)
class Rectangle:
    """B rows padded on the right to Q queries and K keys."""

    # [B] real keys, and [B, Q] the position of each query in its row.
    key_counts: np.ndarray
    query_positions: np.ndarray
    # Whether query i is token i of its row. A causal mask is then a plain triangle, which hides the padding too.
    aligned: bool
    _masks: dict[tuple[bool, torch.dtype], Tensor] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.key_counts), self.query_positions.shape[1], int(self.key_counts.max())

    def mask(self, causal: bool, like: Tensor) -> Tensor | None:
        """What to add to scores [B, N, Q, K]: 0 where a query sees a key, else minus infinity. None if all do."""
        keys = np.arange(self.shape[2])
        if not causal and self.key_counts.min() == len(keys):
            return None
        if (causal, like.dtype) not in self._masks:
            queries = keys[None] if self.aligned else self.query_positions
            last_seen = queries if causal else self.key_counts[:, None] - 1
            mask = np.where(keys <= last_seen[:, None, :, None], np.float32(0), np.float32("-inf"))
            self._masks[causal, like.dtype] = torch.from_numpy(mask).to(like)
        return self._masks[causal, like.dtype]


@dataclass(frozen=True)
class Tiling:
    """Indices between packed tokens and the slots of all rectangles, end to end. None means no reordering."""

    rectangles: list[Rectangle]
    query_slots: Tensor | None
    key_slots: Tensor | None
    outputs: Tensor | None


def _tile(batch: Packed) -> Tiling:
    lengths, starts = batch.lengths, batch.starts
    total = int(lengths.sum())
    queries = np.arange(total) if batch.kept is None else batch.kept
    query_starts = np.searchsorted(queries, starts)
    query_counts = np.diff(query_starts, append=len(queries))

    rectangles, query_slots, key_slots = [], [], []
    for rows in _similar_rows(lengths, np.flatnonzero(query_counts)):
        slots = _slots(query_starts[rows], query_counts[rows])
        rectangles.append(Rectangle(lengths[rows], queries[slots] - starts[rows, None], batch.kept is None))
        query_slots.append(slots.ravel())
        key_slots.append(_slots(starts[rows], lengths[rows]).ravel())

    def index(values: np.ndarray, size: int) -> Tensor | None:
        return None if np.array_equal(values, np.arange(size)) else torch.from_numpy(values).to(batch.ids.device)

    all_queries = np.concatenate(query_slots)
    first_slots = np.unique(all_queries, return_index=True)[1]
    return Tiling(
        rectangles,
        index(all_queries, len(queries)),
        index(np.concatenate(key_slots), total),
        index(first_slots, len(all_queries)),
    )


def _slots(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[B, width] token indices. Padding repeats the row's own last token, so nothing crosses between rows."""
    return starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)


def _similar_rows(lengths: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    while len(rows):
        width = lengths[rows[0]]
        count = np.count_nonzero(lengths[rows] >= min(width * _MIN_FILL, width - _FREE_PADDING))
        yield rows[:count]
        rows = rows[count:]
