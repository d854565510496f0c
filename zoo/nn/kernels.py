"""What an attention kernel is, and how one for padded rectangles serves packed tokens."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from zoo.nn.packed import Packed, send

# A further rectangle costs about as much as this many tokens of padding.
_RECTANGLE_COST = 128
# Fewer than this do not keep a CPU's vector instructions busy.
FEW_KEYS = 64


@dataclass(frozen=True)
class AttentionOptions:
    causal: bool
    scale: float
    dropout: float
    # The greatest distance at which a query sees a key.
    reach: int | None = None
    # Rounds each step of the softmax to 16 bits. None keeps it in fp32.
    softmax_rounding: Callable[[Tensor], Tensor] | None = None


@dataclass(frozen=True)
class Rectangle:
    """B rows padded on the right to Q queries and K keys."""

    # [B] real keys, and [B, Q] the position of each query in its row.
    key_counts: np.ndarray
    query_positions: np.ndarray
    # Whether query i is token i of its row.
    aligned: bool
    _masks: dict[object, Tensor] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.key_counts), self.query_positions.shape[1], int(self.key_counts.max())

    def is_triangular(self, options: AttentionOptions) -> bool:
        """Whether the mask is a plain triangle, which hides the padding too."""
        return options.causal and self.aligned and not self._is_windowed(options)

    def mask(self, options: AttentionOptions, like: Tensor) -> Tensor | None:
        """What to add to scores [B, N, Q, K]: 0 where a query sees a key, else minus infinity. None if all do."""
        keys, windowed = np.arange(self.shape[2]), self._is_windowed(options)
        queries = keys[None] if self.is_triangular(options) else self.query_positions
        last_seen = queries if options.causal else self.key_counts[:, None] - 1
        if last_seen.min() == keys[-1] and not windowed:
            return None
        kind = options.causal, options.reach, like.dtype
        if kind not in self._masks:
            seen = keys <= last_seen[:, None, :, None]
            if windowed and options.reach is not None:
                seen = seen & (abs(keys - queries[:, None, :, None]) <= options.reach)
            if keys.size < FEW_KEYS:  # Spelled out, so that it is added in long runs.
                seen = seen.repeat(self.shape[1] // seen.shape[2], 2)
            mask = torch.from_numpy(np.where(seen, np.float32(0), np.float32("-inf")))
            self._masks[kind] = send(mask.to(like.dtype), like.device)
        return self._masks[kind]

    def _is_windowed(self, options: AttentionOptions) -> bool:
        return options.reach is not None and options.reach < self.shape[2] - 1


# Queries [kept tokens, N, D], keys and values [T, G, D] -> [kept tokens, N, D].
AttentionKernel = Callable[[Tensor, Tensor, Tensor, Packed, AttentionOptions], Tensor]
# Queries [B, N, Q, D], keys and values [B, G, K, D] -> [B, N, Q, D].
RectangleKernel = Callable[[Tensor, Tensor, Tensor, Rectangle, AttentionOptions], Tensor]


def on_rectangles(attend: RectangleKernel) -> AttentionKernel:
    """Make a kernel for packed tokens out of one for padded rows."""

    def kernel(q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        tiling = batch.derived(_Tiling, lambda: _tile(batch))
        shapes = [rectangle.shape for rectangle in tiling.rectangles]
        queries = _cut(q, tiling.query_slots, [(rows, width) for rows, width, _ in shapes])
        keys, values = (_cut(x, tiling.key_slots, [(rows, width) for rows, _, width in shapes]) for x in (k, v))
        parts = [
            attend(*inputs, options).transpose(1, 2).flatten(0, 1)
            for inputs in zip(queries, keys, values, tiling.rectangles, strict=True)
        ]
        return _select(torch.cat(parts) if len(parts) > 1 else parts[0], tiling.outputs)

    return kernel


def _cut(x: Tensor, slots: Tensor | None, shapes: list[tuple[int, int]]) -> list[Tensor]:
    x = _select(x, slots)
    parts = x.split([rows * width for rows, width in shapes]) if len(shapes) > 1 else [x]
    return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]


def _select(x: Tensor, index: Tensor | None) -> Tensor:
    return x if index is None else x.index_select(0, index)


@dataclass(frozen=True)
class _Tiling:
    """Indices between packed tokens and the slots of all rectangles, end to end. None means no reordering."""

    rectangles: list[Rectangle]
    query_slots: Tensor | None
    key_slots: Tensor | None
    outputs: Tensor | None


def _tile(batch: Packed) -> _Tiling:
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
        return None if np.array_equal(values, np.arange(size)) else batch.sent(values)

    all_queries = np.concatenate(query_slots)
    first_slots = np.unique(all_queries, return_index=True)[1]
    return _Tiling(
        rectangles,
        index(all_queries, len(queries)),
        index(np.concatenate(key_slots), total),
        index(first_slots, len(all_queries)),
    )


def _slots(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """[B, width] token indices. Padding repeats the row's own last token, so nothing crosses between rows."""
    return starts[:, None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)


def _similar_rows(lengths: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """The rows from long to short, cut wherever that spares more padding than it costs."""
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    spared = (lengths[rows[0]] - lengths[rows]) * np.arange(len(rows), 0, -1)
    cut = spared.argmax()
    if spared[cut] <= _RECTANGLE_COST:
        return [rows]
    return _similar_rows(lengths, rows[:cut]) + _similar_rows(lengths, rows[cut:])
