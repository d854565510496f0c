"""A matrix that is held in mx8, and read in the compute type."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from zoo.checkpoint import mx8
from zoo.execution.store import ALL, Buffer, Store

# Values are decoded this many at a time, so that the steps find them in a CPU's cache.
_SLICE_VALUES = 1 << 18


class Compressed(Buffer):
    """`formats` has one entry for each row. Rows with None, such as part of a fused matrix, are held as they are."""

    def __init__(self, formats: Sequence[str | None], width: int, dtype: torch.dtype, store: Store) -> None:
        super().__init__((len(formats), width), dtype)
        self._backend, start = store.backend, 0
        self._runs: list[tuple[range, str | None, Buffer]] = []
        for format, rows in groupby(formats):
            span = range(start, start := start + len(list(rows)))
            # A row is its codes, and then its scales.
            row = (width + -(-width // mx8.BLOCK), torch.uint8) if format else (width, dtype)
            self._runs.append((span, format, store.buffer((len(span), row[0]), row[1])))

    def prefetch(self, rows: slice = ALL) -> None:
        for _, _, buffer in self._runs:
            buffer.prefetch()

    def read(self, rows: slice = ALL) -> Tensor:
        result = self._backend.empty(self.shape, self.dtype)
        for span, format, buffer in self._runs:
            if format:
                _decode(buffer.read(), format, result[span.start : span.stop])
            else:
                result[span.start : span.stop] = buffer.read()
        return result[rows]

    def write(self, tensor: Tensor, rows: slice = ALL) -> None:
        given = range(self.shape[0])[rows]
        for span, format, buffer in self._runs:
            start, stop = max(span.start, given.start), min(span.stop, given.stop)
            if start < stop:
                part = tensor[start - given.start : stop - given.start]
                if format:
                    packed = np.concatenate(mx8.encode(self._backend.to_host(part).numpy(), format), 1)
                    part = self._backend.to_device(torch.from_numpy(packed))
                buffer.write(
                    part if format else part.to(self.dtype, copy=True), slice(start - span.start, stop - span.start)
                )


def quantised(values: np.ndarray, sizes: Sequence[int], formats: Sequence[str | None]) -> np.ndarray:
    """What the layers compute with, of a matrix whose parts have these numbers of rows and these formats."""
    parts = []
    for part, format in zip(np.split(values, np.cumsum(sizes)[:-1]), formats, strict=True):
        parts.append(_decoded(part, format) if format else part)
    return np.concatenate(parts)


def _decoded(values: np.ndarray, format: str) -> np.ndarray:
    result = torch.empty(values.shape)
    _decode(torch.from_numpy(np.concatenate(mx8.encode(values, format), 1)), format, result)
    return result.numpy()


def _decode(packed: Tensor, format: str, into: Tensor) -> None:
    """`mx8.decode` without a lookup: shifted into place, a code is the fp16 number that is a power of two smaller."""
    width, exponent_bits = into.shape[1], 4 if format == "mx8-e4m3" else 3
    shift, exact = 3 + exponent_bits, torch.bfloat16 if into.dtype == torch.bfloat16 else torch.float32
    factors = torch.from_numpy(mx8.SCALES).to(into.device) * 2.0 ** (16 - 2 ** (exponent_bits - 1))
    scales, whole = factors.to(exact)[packed[:, width:].int()], width // mx8.BLOCK
    rows = max(1, _SLICE_VALUES // width if into.is_cpu else len(into))
    for codes, scale, target in zip(*(x.split(rows) for x in (packed[:, :width], scales, into)), strict=True):
        # Widening repeats the sign bit, and the mask keeps its topmost copy.
        bits = codes.view(torch.int8).short().mul_(1 << shift).bitwise_and_(-0x8000 | 0x7F << shift)
        values = bits.view(torch.float16).to(exact)
        values[:, : whole * mx8.BLOCK].unflatten(1, (whole, mx8.BLOCK)).mul_(scale[:, :whole, None])
        values[:, whole * mx8.BLOCK :].mul_(scale[:, -1:])
        target.copy_(values)
