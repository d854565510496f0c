"""Embeddings and feed-forward layers."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Activation
from zoo.nn.dropout import drop
from zoo.nn.linear import Linear, cut_normal_
from zoo.nn.vocabulary import Slices


class _QuickGelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(1.702 * x)


ACTIVATIONS: dict[Activation, Callable[[], nn.Module]] = {
    "gelu": nn.GELU,
    "gelu_new": partial(nn.GELU, "tanh"),
    "gelu_pytorch_tanh": partial(nn.GELU, "tanh"),
    "quick_gelu": _QuickGelu,
    "relu": nn.ReLU,
    "leaky_relu_0.1": partial(nn.LeakyReLU, 0.1),
    "silu": nn.SiLU,
}


def chain(**layers: nn.Module) -> nn.Module:
    """Layers applied in order, under names that a key table can refer to."""
    return nn.Sequential(OrderedDict(layers))


class Embedding(nn.Module):
    """[T] -> [T, H]. A lookup gives no gradient to the row `padding_id`, nor to any row unless `learns`."""

    # Whether the gradient is returned as rows, not as a whole table. Set by an executor that can take it so.
    sparse = False
    # Set by an executor that keeps the table in slices.
    sliced: Slices | None = None
    # Set by an executor that has taken the mean row out of the table, so that 16 bits round it well.
    mean: Tensor | None = None

    def __init__(self, rows: int, size: int, *, std: float, padding_id: int | None = None, learns: bool = True) -> None:
        super().__init__()
        self.std, self.padding_id, self.learns = std, padding_id, learns
        self.weight = nn.Parameter(torch.empty(rows, size))

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)

    def forward(self, ids: Tensor) -> Tensor:
        if self.sliced is not None:
            rows = self.sliced.lookup(self, ids)
        else:
            table = self.weight if self.learns else self.weight.detach()
            rows = functional.embedding(ids, table, self.padding_id, sparse=self.sparse)
        return rows if self.mean is None else rows + self.mean


class FeedForward(nn.Module):
    """If `gated`, the first half of `up`'s rows passes the activation and multiplies the second."""

    def __init__(
        self,
        size: int,
        inner: int,
        activation: Activation,
        *,
        std: float,
        out_std: float,
        bias: bool = True,
        gated: bool = False,
        inner_dropout: float = 0,
    ) -> None:
        super().__init__()
        self.gated, self.inner_dropout = gated, inner_dropout
        self.up = Linear(size, 2 * inner if gated else inner, std=std, bias=bias)
        self.activation = ACTIVATIONS[activation]()
        self.down = Linear(inner, size, std=out_std, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.gated:
            gate, x = self.up(x).chunk(2, -1)
            x = self.activation(gate) * x
        else:
            x = self.activation(self.up(x))
        return self.down(drop(x, self.inner_dropout) if self.training else x)
