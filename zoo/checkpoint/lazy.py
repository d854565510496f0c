"""A checkpoint whose tensors are read one at a time, when asked for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

_STRIP = 16


@dataclass(frozen=True)
class LazyTensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], np.ndarray]

    @classmethod
    def of(cls, array: np.ndarray) -> LazyTensor:
        return cls(array.shape, array.dtype, lambda: array)

    @classmethod
    def zeros(cls, shape: Sequence[int]) -> LazyTensor:
        return cls(tuple(shape), np.dtype(np.float32), lambda: np.zeros(shape, np.float32))

    @classmethod
    def join(cls, parts: Sequence[LazyTensor]) -> LazyTensor:
        """The parts end to end, along the first axis."""
        if len(parts) == 1:
            return parts[0]
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        return cls(shape, parts[0].dtype, lambda: np.concatenate([part.read() for part in parts]))

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize

    def transposed(self) -> LazyTensor:
        def read() -> np.ndarray:
            # Strips stay in the cache, which makes this several times faster than numpy's own copy.
            source, result = self.read(), np.empty(self.shape[::-1], self.dtype)
            for start in range(0, len(source), _STRIP):
                result[:, start : start + _STRIP] = source[start : start + _STRIP].T
            return result

        return self if len(self.shape) < 2 else LazyTensor(self.shape[::-1], self.dtype, read)

    def split(self, sizes: Sequence[int]) -> list[LazyTensor]:
        """Parts with these numbers of rows."""

        def part(rows: int, end: int) -> LazyTensor:
            return LazyTensor((rows, *self.shape[1:]), self.dtype, lambda: self.read()[end - rows : end])

        return list(map(part, sizes, accumulate(sizes)))


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the content of config.json. `files` holds the text of its companions, such as tokenizer.json."""

    config: Mapping[str, Any]
    tensors: Mapping[str, LazyTensor]
    files: Mapping[str, str]
