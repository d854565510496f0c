"""Self-attention over packed tokens. The kernel that does the work is set from outside."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from zoo.nn.linear import Linear
from zoo.nn.packed import Packed, Rectangle


@dataclass(frozen=True)
class AttentionOptions:
    causal: bool
    scale: float
    dropout: float


# Queries [kept tokens, N, D], keys and values [T, N, D] -> [kept tokens, N, D].
AttentionKernel = Callable[[Tensor, Tensor, Tensor, Packed, AttentionOptions], Tensor]
# Queries [B, N, Q, D], keys and values [B, N, K, D] -> [B, N, Q, D].
RectangleKernel = Callable[[Tensor, Tensor, Tensor, Rectangle, AttentionOptions], Tensor]


class Attention(nn.Module):
    """[T, H] -> [kept tokens, H]. The rows of `qkv.weight` are all queries, then all keys, then all values."""

    kernel: AttentionKernel

    def __init__(self, size: int, heads: int, *, causal: bool, dropout: float, std: float, out_std: float) -> None:
        super().__init__()
        self.head_size, self.causal, self.dropout = size // heads, causal, dropout
        self.qkv = Linear(size, 3 * size, std=std)
        self.out = Linear(size, size, std=out_std)

    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        q, k, v = self.qkv(x).view(len(x), 3, -1, self.head_size).unbind(1)
        options = AttentionOptions(self.causal, self.head_size**-0.5, self.dropout if self.training else 0.0)
        return self.out(self.kernel(batch.narrow(q), k, v, batch, options).flatten(1))


def on_rectangles(attend: RectangleKernel) -> AttentionKernel:
    """Make a kernel for packed tokens out of one for padded rows."""

    def kernel(q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        tiling = batch.tiling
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
