"""Embeddings, norms and feed-forward layers. Tables and norms stay in fp32 under every precision."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Activation
from zoo.nn.linear import Linear, cut_normal_

ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
}

LayerNorm = nn.LayerNorm


class Embedding(nn.Module):
    """[T] -> [T, H]. Looking up `padding_id` gives its row no gradient."""

    # Whether the gradient is returned as rows, not as a whole table. Set by an executor that can take it so.
    sparse = False

    def __init__(self, rows: int, size: int, *, std: float, padding_id: int | None = None) -> None:
        super().__init__()
        self.std, self.padding_id = std, padding_id
        self.weight = nn.Parameter(torch.empty(rows, size))

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)

    def forward(self, ids: Tensor) -> Tensor:
        return functional.embedding(ids, self.weight, self.padding_id, sparse=self.sparse)


class FeedForward(nn.Module):
    def __init__(self, size: int, inner: int, activation: Activation, *, std: float, out_std: float) -> None:
        super().__init__()
        self.up = Linear(size, inner, std=std)
        self.activation = ACTIVATIONS[activation]
        self.down = Linear(inner, size, std=out_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.activation(self.up(x)))
