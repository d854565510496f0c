"""Which examples make up a step, and how a step is cut into micro-batches."""

from collections.abc import Sequence
from math import ceil

import numpy as np

from zoo.seeds import derive_seed


class Sampler:
    """The examples of step n depend only on the seed and n. An epoch's last batch may be short."""

    def __init__(self, size: int, batch_size: int, seed: int, *, shuffle: bool) -> None:
        self._size, self._batch_size, self._seed, self._shuffle = size, batch_size, seed, shuffle
        self._epoch, self._order = -1, np.arange(size)
        self.steps_per_epoch = ceil(size / batch_size)

    def indices(self, step: int) -> np.ndarray:
        """Steps count from 1."""
        epoch, position = divmod(step - 1, self.steps_per_epoch)
        if self._shuffle and epoch != self._epoch:
            random = np.random.default_rng(derive_seed(self._seed, "order", epoch))
            self._epoch, self._order = epoch, random.permutation(self._size)
        return self._order[position * self._batch_size : (position + 1) * self._batch_size]


def micro_batches(
    lengths: np.ndarray | Sequence[int], rows: int | None, tokens: int, workers: int = 1
) -> list[np.ndarray]:
    """Positions in `lengths`, in groups of `rows`, or else of nearly equal totals of about `tokens` at most.

    In the second case the number of groups is a multiple of `workers`, where there are rows enough.
    Rows of similar length go together, which spares attention most of its padding.
    """
    order = np.argsort(np.negative(lengths), kind="stable")
    if rows is not None:
        return np.split(order, range(rows, len(order), rows))
    sizes = np.asarray(lengths)[order]
    total = int(sizes.sum())
    groups = (np.cumsum(sizes) - sizes) * (ceil(total / tokens / workers) * workers) // total
    return np.split(order, np.flatnonzero(np.diff(groups)) + 1)
