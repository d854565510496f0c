"""Keys and values of the tokens so far, for generating one token at a time."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn.attention import Attention
from zoo.nn.kernels import AttentionKernel, AttentionOptions, Rectangle
from zoo.nn.packed import Packed


class Cache:
    """The first pass brings the prompts. Each later one brings one token for each row."""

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
            layer.stores = [store[rows] for store in layer.stores]


class _Layer:
    def __init__(self, kernel: AttentionKernel, capacity: int) -> None:
        self._kernel, self._capacity = kernel, capacity
        # Keys and values, each [B, G, capacity, D].
        self.stores: list[Tensor] = []

    def attend(self, q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        first = not self.stores
        if first:
            # On a CPU, single queries are faster in fp32 than in 16 bits.
            shape, dtype = (
                (len(batch.lengths), k.shape[1], self._capacity, k.shape[2]),
                torch.float32 if k.is_cpu else k.dtype,
            )
            self.stores = [k.new_zeros(shape, dtype=dtype) for _ in range(2)]
        keys, values = self.stores
        rows = batch.derived("rows", lambda: torch.from_numpy(np.arange(len(keys)).repeat(batch.lengths)).to(k.device))
        keys[rows, :, batch.positions], values[rows, :, batch.positions] = k.to(keys.dtype), v.to(keys.dtype)
        if first:
            return self._kernel(q, k, v, batch, options)

        width, mask = batch.derived(("mask", options.reach), lambda: _mask(batch, options, keys))
        # The heads that share a key head act as its queries, so that no key is copied.
        grouped = q.to(keys.dtype).view(len(q), keys.shape[1], -1, q.shape[2])
        attended = functional.scaled_dot_product_attention(
            grouped, keys[:, :, :width], values[:, :, :width], mask, scale=options.scale
        )
        return attended.reshape(q.shape)


def _mask(batch: Packed, options: AttentionOptions, like: Tensor) -> tuple[int, Tensor | None]:
    positions = batch.positions.cpu().numpy()
    rectangle = Rectangle(positions + 1, positions[:, None], aligned=False)
    return rectangle.shape[2], rectangle.mask(options, like)
