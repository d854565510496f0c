"""Rows of tokens laid end to end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from zoo.api import Pooling
from zoo.data import Example

if TYPE_CHECKING:
    from zoo.nn.cache import Cache

T = TypeVar("T")


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host, without waiting for the work that the device has been given."""
    accelerator = torch.accelerator.current_accelerator()
    pins = tensor.is_cpu and accelerator is not None and accelerator.type == device.type
    return tensor.pin_memory().to(device, non_blocking=True) if pins else tensor.to(device)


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
    # Keys and values of earlier tokens, while generating.
    cache: Cache | None = None
    _derived: dict[Hashable, Any] = field(default_factory=dict, init=False)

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

    def to(self, device: torch.device) -> Packed:
        ids, positions, segments = (send(tensor, device) for tensor in (self.ids, self.positions, self.segments))
        return replace(self, ids=ids, positions=positions, segments=segments)

    def sent(self, values: np.ndarray) -> Tensor:
        """On the tokens' device."""
        return send(torch.from_numpy(values), self.ids.device)

    def derived(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Something that follows from the batch and is the same in every block, computed once."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def wanting(self, positions: Sequence[Sequence[int] | np.ndarray]) -> Packed:
        """The head reads these ascending positions of each row."""
        indices = [start + np.asarray(row, np.int64) for start, row in zip(self.starts, positions, strict=True)]
        return replace(self, wanted=np.concatenate(indices))

    def wanting_pooled(self, pooling: Pooling) -> Packed:
        """The head reads the tokens that `pool` needs."""
        return replace(self, wanted={"first": self.starts, "last": self.lasts}.get(pooling))

    def pool(self, hidden: Tensor, pooling: Pooling) -> Tensor:
        """[wanted tokens, H] -> [rows, H]."""
        if pooling in ("first", "last"):
            return hidden
        lengths, reduction = self.sent(self.lengths), "max" if pooling == "max" else "mean"
        # torch's check of the lengths would make the host wait for a device.
        pooled = torch.segment_reduce(hidden, reduction, lengths=lengths, unsafe=not hidden.is_cpu)
        return pooled * lengths.sqrt()[:, None] if pooling == "mean_sqrt" else pooled

    def by_row(self, values: Tensor) -> Sequence[Tensor]:
        """[wanted tokens, ...] -> each row's part."""
        counts = (
            self.lengths if self.wanted is None else np.diff(self.wanted.searchsorted(self.lasts, "right"), prepend=0)
        )
        return values.split(counts.tolist())

    @property
    def final(self) -> Packed:
        """The batch as the last block sees it: only the wanted tokens need an output."""
        return self if self.wanted is None else self.derived("final", lambda: replace(self, kept=self.wanted))

    def narrow(self, x: Tensor) -> Tensor:
        """The rows of x [T, ...] that this stage has to return."""
        return x if self.kept is None else x.index_select(0, self.derived("kept", partial(self.sent, self.kept)))
