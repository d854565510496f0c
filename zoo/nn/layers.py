"""Embeddings, norms and feed-forward layers. Tables and norms stay in fp32 under every precision."""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Activation
from zoo.nn.dropout import drop
from zoo.nn.linear import Linear, cut_normal_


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

LayerNorm = nn.LayerNorm


def chain(**layers: nn.Module) -> nn.Module:
    """Layers applied in order, under names that a key table can refer to."""
    return nn.Sequential(OrderedDict(layers))


class RMSNorm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.empty(size))

    def reset_parameters(self) -> None:
        nn.init.ones_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        x, weight = x.float(), self.weight
        if not x.is_cpu:
            return torch.rms_norm(x, weight.shape, weight, self.eps)
        return (
            _RMSNorm.apply(x, weight, self.eps)
            if torch.is_grad_enabled()
            else (x * _inverse_rms(x, self.eps)).mul_(weight)
        )


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.full_like(norm, eps).addcmul_(norm, norm, value=1 / x.shape[-1]).rsqrt_()


class _RMSNorm(torch.autograd.Function):
    """On a CPU torch has no kernel for this norm. It takes a dozen operations, and keeps a tensor for each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = _inverse_rms(x, eps)
        unit = x * scale
        ctx.save_for_backward(unit, scale, weight)
        return unit * weight

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        unit, scale, weight = ctx.saved_tensors
        product = grad * unit
        along = (product @ weight)[..., None] / len(weight)
        return (grad * weight).addcmul_(unit, along, value=-1).mul_(scale), product.flatten(0, -2).sum(0), None


class Embedding(nn.Module):
    """[T] -> [T, H]. A lookup gives no gradient to the row `padding_id`, nor to any row unless `learns`."""

    # Whether the gradient is returned as rows, not as a whole table. Set by an executor that can take it so.
    sparse = False

    def __init__(self, rows: int, size: int, *, std: float, padding_id: int | None = None, learns: bool = True) -> None:
        super().__init__()
        self.std, self.padding_id, self.learns = std, padding_id, learns
        self.weight = nn.Parameter(torch.empty(rows, size))

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)

    def forward(self, ids: Tensor) -> Tensor:
        table = self.weight if self.learns else self.weight.detach()
        return functional.embedding(ids, table, self.padding_id, sparse=self.sparse)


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
