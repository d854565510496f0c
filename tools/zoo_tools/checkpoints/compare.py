"""Tensors side by side, under names that do not depend on the format."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from zoo.checkpoint import Architecture, Checkpoint, LazyTensor
from zoo.errors import one_line


@dataclass(frozen=True)
class Difference:
    name: str
    # Why the two cannot be compared, if so.
    problem: str | None = None
    # The values that differ, out of how many.
    changed: int = 0
    size: int = 0
    largest: float = 0
    # The norm of the difference over that of the first tensor.
    relative: float = 0

    def __str__(self) -> str:
        amount = f"{self.changed:,} of {self.size:,} values, by up to {self.largest:.3g} (relative {self.relative:.3g})"
        return f"{one_line(self.name)}: {self.problem or amount}"


def named(checkpoint: Checkpoint, architecture: Architecture | None) -> dict[str, LazyTensor]:
    """The weights under canonical names, and tied ones under each of theirs. No tensor is read."""
    if architecture is None:
        return dict(checkpoint.tensors)
    keys = architecture.keys
    names = keys.canonical_names(checkpoint.tensors)
    tensors: dict[str, LazyTensor] = {}
    for original, name in names.items():
        if not name.endswith(tuple(keys.buffers)):
            tensors[original if name in tensors else name] = checkpoint.tensors[original]
    for second, first in keys.tied.items():
        if tensor := tensors.get(first) or tensors.get(second):
            tensors.setdefault(first, tensor)
            if second in architecture.ties:
                tensors.setdefault(second, tensor)
            elif tensors.get(second) is tensor:
                del tensors[second]
    return tensors


def differences(first: Mapping[str, LazyTensor], second: Mapping[str, LazyTensor]) -> Iterator[Difference]:
    for name in {**first, **second}:
        if name not in first or name not in second:
            yield Difference(name, f"only in the {'first' if name in first else 'second'}")
        elif first[name].shape != second[name].shape:
            yield Difference(name, f"the shapes are {list(first[name].shape)} and {list(second[name].shape)}")
        elif not first[name].equals(second[name]) and (found := _measure(name, first[name], second[name])).changed:
            yield found


def _measure(name: str, first: LazyTensor, second: LazyTensor) -> Difference:
    changed, largest, error, norm = 0, 0.0, 0.0, 0.0
    wide = complex if "c" in (first.dtype.kind, second.dtype.kind) else float
    with np.errstate(all="ignore"):
        for pieces in zip(first.pieces(), second.pieces(), strict=True):
            a, b = (piece.astype(wide).reshape(-1) for piece in pieces)
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
            gaps = np.nan_to_num(abs(a - b)[differs], nan=np.inf, posinf=np.inf)
            changed, largest = changed + len(gaps), max(largest, gaps.max(initial=0))
            error, norm = error + gaps @ gaps, norm + np.nansum(abs(a) ** 2)
        return Difference(name, None, changed, first.size, float(largest), float(np.sqrt(np.divide(error, norm))))
