"""Keys and values of the tokens so far, for generating a few tokens at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn.attention import Attention
from zoo.nn.kernels import AttentionKernel, AttentionOptions, Rectangle
from zoo.nn.packed import Packed


class Cache:
    """The first pass brings the prompts. Each later one brings equally many tokens for each row, all of them wanted.

    A token replaces the one that was at its position, and sees none beyond it.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._layers: dict[Attention, _Layer] = {}

    def layer(self, attention: Attention) -> "_Layer":
        if attention not in self._layers:
            self._layers[attention] = _Layer(attention.kernel, self._capacity)
        return self._layers[attention]

    def keep(self, rows: list[int]) -> None:
        """Drop the other rows, which have finished."""
        for layer in self._layers.values():
            layer.keep(rows)


class _Layer:
    def __init__(self, kernel: AttentionKernel, capacity: int) -> None:
        self._kernel, self._capacity = kernel, capacity
        # [B, G keys then G values, capacity, D]
        self._store: Tensor | None = None

    def keep(self, rows: list[int]) -> None:
        self._store = None if self._store is None else self._store[rows]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        # On a CPU, few queries are faster in fp32 than in 16 bits.
        new, count = torch.cat([k, v], 1), len(batch.lengths)
        new = new.float() if new.is_cpu else new
        rows = batch.derived("rows", lambda: batch.sent(np.arange(count).repeat(batch.lengths)))
        if self._store is None:
            self._store = new.new_zeros(count, new.shape[1], self._capacity, new.shape[2])
            self._store[rows, :, batch.positions] = new
            return self._kernel(q, k, v, batch, options)

        self._store[rows, :, batch.positions] = new
        (tokens, heads, size), groups = q.shape, k.shape[1]
        width, mask = batch.derived(("mask", options.reach), lambda: _mask(batch, heads // groups, options, new))
        keys, values = self._store.narrow(2, 0, width).chunk(2, 1)
        # The heads that share a key head act as its queries, so that no key is copied.
        grouped = q.view(count, tokens // count, groups, -1, size).transpose(1, 2).flatten(2, 3).to(new.dtype)
        result = functional.scaled_dot_product_attention(grouped, keys, values, mask, scale=options.scale)
        return result.unflatten(2, (tokens // count, -1)).transpose(1, 2).reshape(q.shape)


def _mask(batch: Packed, sharers: int, options: AttentionOptions, like: Tensor) -> tuple[int, Tensor | None]:
    positions = batch.positions.cpu().numpy().reshape(len(batch.lengths), -1)
    rectangle = Rectangle(positions[:, -1] + 1, positions.repeat(sharers, 1), aligned=False)
    return rectangle.shape[2], rectangle.mask(options, like)
