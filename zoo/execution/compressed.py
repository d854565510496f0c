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
                    part = self._backend.to_device(_encode(self._backend.to_host(part), format))
                else:
                    part = part.to(self.dtype, copy=True)  # A view would keep all of the tensor alive.
                buffer.write(part, slice(start - span.start, stop - span.start))


def quantised(values: np.ndarray, sizes: Sequence[int], formats: Sequence[str | None]) -> np.ndarray:
    """What the layers compute with, of a matrix whose parts have these numbers of rows and these formats."""
    result = torch.tensor(values)
    for part, format in zip(result.split(list(sizes)), formats, strict=True):
        if format:
            _decode(_encode(part, format), format, part)
    return result.numpy()


def _encode(values: Tensor, format: str) -> Tensor:
    """A row becomes its codes, and then its scales."""
    return torch.from_numpy(np.concatenate(mx8.encode(values.numpy(), format), 1))


def _decode(packed: Tensor, format: str, into: Tensor) -> None:
    """`mx8.decode` without a lookup: shifted into place, a code is an fp16 number, off by a power of two."""
    width, exponent_bits = into.shape[1], 4 if format == "mx8-e4m3" else 3
    shift, whole = 3 + exponent_bits, width // mx8.BLOCK
    factors = torch.from_numpy(mx8.SCALES).to(into.device) * 2.0 ** (16 - 2 ** (exponent_bits - 1))
    scales = factors[packed[:, width:].int()]
    rows = max(1, _SLICE_VALUES // width if into.is_cpu else len(into))
    for codes, scale, target in zip(*(x.split(rows) for x in (packed[:, :width], scales, into)), strict=True):
        # Widening repeats the sign bit, and the mask keeps its topmost copy.
        bits = codes.view(torch.int8).short().mul_(1 << shift).bitwise_and_(-0x8000 | 0x7F << shift)
        values = bits.view(torch.float16).float()
        values[:, : whole * mx8.BLOCK].unflatten(1, (whole, mx8.BLOCK)).mul_(scale[:, :whole, None])
        values[:, whole * mx8.BLOCK :].mul_(scale[:, -1:])
        target.copy_(values)
