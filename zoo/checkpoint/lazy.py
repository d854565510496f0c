"""A checkpoint whose tensors are read one at a time, when asked for."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from zoo.errors import ZooError

if TYPE_CHECKING:
    from zoo.checkpoint.family import Architecture

_STRIP = 16
# The values in a piece. It stays in the processor's cache between reading, casting and writing.
_PIECE = 1 << 18

Rows = Callable[[int, int], np.ndarray]


def dtype_of(name: str) -> np.dtype[Any]:
    if not hasattr(np, name):
        import ml_dtypes  # noqa: F401 - teaches numpy the type, and is too slow to import for every checkpoint.
    return np.dtype(name)


@dataclass(frozen=True)
class LazyTensor:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[], np.ndarray]
    # Reads the rows from a start to a stop and no others, where the source can. Any thread may call it.
    rows: Rows | None = None
    # The block format that the values are decoded from, such as mx8-e4m3.
    encoding: str | None = None

    @classmethod
    def of(cls, array: np.ndarray) -> LazyTensor:
        return cls(array.shape, array.dtype, lambda: array)

    @classmethod
    def zeros(cls, shape: Sequence[int]) -> LazyTensor:
        return cls(tuple(shape), np.dtype(np.float32), lambda: np.zeros(shape, np.float32))

    @classmethod
    def by_rows(cls, shape: Sequence[int], dtype: np.dtype[Any], rows: Rows) -> LazyTensor:
        return cls(tuple(shape), dtype, lambda: rows(0, shape[0]), rows)

    @classmethod
    def in_file(cls, path: Path, offset: int, shape: Sequence[int], dtype: np.dtype[Any]) -> LazyTensor:
        """Values that lie in a file in row-major order. They are copied out, since mapped pages would pile up."""
        width = prod(shape[1:])

        def check(whole: bool) -> None:
            if not whole:
                raise ZooError(f"{path} is cut short or damaged: a tensor lies outside it. Fetch it again.")

        def rows(start: int, stop: int) -> np.ndarray:
            values = np.empty((stop - start, *shape[1:]), dtype)
            with path.open("rb") as file:
                file.seek(offset + start * width * dtype.itemsize)
                check(file.readinto(values.reshape(-1).view(np.uint8).data) == values.nbytes)
            return values

        check(min(offset, *shape, 0) == 0 and offset + prod(shape) * dtype.itemsize <= path.stat().st_size)
        check(len(shape) <= 32 and prod(size or 1 for size in shape) < 1 << 48)
        return cls.by_rows(shape, dtype, rows) if shape else cls((), dtype, lambda: rows(0, 1).reshape(()))

    @classmethod
    def join(cls, parts: Sequence[LazyTensor]) -> LazyTensor:
        """The parts end to end, along the first axis."""
        if len(parts) == 1:
            return parts[0]
        shape = (sum(part.shape[0] for part in parts), *parts[0].shape[1:])
        dtype = parts[0].dtype if len({part.dtype for part in parts}) == 1 else np.dtype(np.float32)
        starts = [0, *accumulate(part.shape[0] for part in parts)]

        def rows(start: int, stop: int) -> np.ndarray:
            spans = [
                (part, max(start - at, 0), min(stop - at, part.shape[0]))
                for part, at in zip(parts, starts, strict=False)
            ]
            found = [part.slice(first, last).astype(dtype, copy=False) for part, first, last in spans if first < last]
            return np.concatenate(found) if found else np.empty((0, *shape[1:]), dtype)

        return cls(
            shape,
            dtype,
            lambda: rows(0, shape[0]),
            rows if all(part.rows for part in parts) else None,
            parts[0].encoding,
        )

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype.name

    def pieces(self) -> Iterator[np.ndarray]:
        """A few rows at a time. Tensors of one shape are cut alike, and a scalar is one row."""
        if not (self.shape and self.size):
            yield self.read().reshape(self.shape or 1)
            return
        step, count = max(1, _PIECE // prod(self.shape[1:])), self.shape[0]
        source = self if self.rows else LazyTensor.of(self.read())
        for start in range(0, count, step):
            yield source.slice(start, min(start + step, count))

    def write(self, file: IO[bytes]) -> None:
        for piece in self.pieces():
            file.write(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)

    def equals(self, other: LazyTensor) -> bool:
        """Whether the values are the same, whatever their types."""
        pairs = zip(self.pieces(), other.pieces(), strict=True)
        return self is other or (
            self.shape == other.shape
            and all(
                (a.dtype == b.dtype and a.tobytes() == b.tobytes()) or np.array_equal(a.astype(float), b.astype(float))
                for a, b in pairs
            )
        )

    def map(
        self, function: Callable[[np.ndarray], np.ndarray], dtype: np.dtype[Any], width: int | None = None
    ) -> LazyTensor:
        """The result of a function that treats each row by itself. `width` is the new length of the last axis."""
        shape, rows = self.shape if width is None else (*self.shape[:-1], width), self.rows
        if rows is None or (width is not None and len(shape) == 1):
            return LazyTensor(shape, dtype, lambda: function(self.read()))
        return LazyTensor.by_rows(shape, dtype, lambda start, stop: function(rows(start, stop)))

    def transposed(self) -> LazyTensor:
        def read() -> np.ndarray:
            # Strips stay in the cache, which makes this several times faster than numpy's own copy.
            result, done = np.empty(self.shape[::-1], self.dtype), 0
            for piece in self.pieces():
                for start in range(0, len(piece), _STRIP):
                    strip = piece[start : start + _STRIP]
                    result[..., done : done + len(strip)] = strip.T
                    done += len(strip)
            return result

        return self if len(self.shape) < 2 else LazyTensor(self.shape[::-1], self.dtype, read, encoding=self.encoding)

    def regrouped(self, outer: int, inner: int, rows: int = 1) -> LazyTensor:
        """In each run of `outer * inner` blocks of `rows`, block `i * inner + j` moves to `j * outer + i`."""

        def read() -> np.ndarray:
            return self.read().reshape(-1, outer, inner, rows, *self.shape[1:]).swapaxes(1, 2).reshape(self.shape)

        return replace(self, read=read, rows=None)

    def slice(self, start: int, stop: int) -> np.ndarray:
        """These rows, read with as little else as the source allows."""
        return self.rows(start, stop) if self.rows else self.read()[start:stop]

    def split(self, sizes: Sequence[int]) -> list[LazyTensor]:
        """Parts with these numbers of rows."""

        def part(count: int, end: int) -> LazyTensor:
            def rows(start: int, stop: int) -> np.ndarray:
                return self.slice(end - count + start, end - count + stop)

            return replace(self, shape=(count, *self.shape[1:]), read=lambda: rows(0, count), rows=self.rows and rows)

        return [self] if list(sizes) == [self.shape[0]] else list(map(part, sizes, accumulate(sizes)))


@dataclass(frozen=True)
class Checkpoint:
    """`config` is the content of config.json. `files` holds the text of its companions, such as tokenizer.json.

    Names that share one `LazyTensor` are tied.
    """

    config: Mapping[str, Any]
    tensors: Mapping[str, LazyTensor]
    files: Mapping[str, str]
    # What the source holds besides, such as optimizer state.
    left_behind: Sequence[str] = ()
    # The adapter that the tensors have merged into them, as it is stored.
    adapter: Checkpoint | None = None
    # Set for a format's writer if an installed family implements the model. The tensors then have canonical names.
    architecture: Architecture | None = None
