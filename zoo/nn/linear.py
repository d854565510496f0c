"""The linear layer, on matrix products that the backend supplies."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional


def _weight_grad(grad: Tensor, x: Tensor) -> Tensor:
    return grad.T @ x


@dataclass(frozen=True)
class Products:
    """The three products of a linear layer, for x [T, in], weight [out, in] and grad [T, out] of one type."""

    forward: Callable[[Tensor, Tensor, Tensor | None], Tensor] = functional.linear  # x, weight, bias
    input_grad: Callable[[Tensor, Tensor], Tensor] = torch.mm  # grad, weight
    weight_grad: Callable[[Tensor, Tensor], Tensor] = _weight_grad  # grad, x

    def add_forward_(self, y: Tensor, x: Tensor, weight: Tensor) -> Tensor:
        """torch's own product can sum into its result, which saves a pass over it."""
        return y.addmm_(x, weight.T) if self.forward is functional.linear else y.add_(self.forward(x, weight, None))


class Linear(nn.Module):
    """[T, in] -> [T, out], computed and returned in the weight's type.

    It owns no state beyond ordinary parameters and returns ordinary gradients, so whatever executes the model may
    swap, shard or freeze them.
    """

    products = Products()

    def __init__(self, inputs: int, outputs: int, *, std: float, bias: bool = True) -> None:
        super().__init__()
        self.std = std
        self.weight = nn.Parameter(torch.empty(outputs, inputs))
        self.bias = nn.Parameter(torch.empty(outputs)) if bias else None

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias, products = self.weight, self.bias, self.products
        if x.ndim != 2:
            return self.forward(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1)
        x = x if x.dtype == weight.dtype else x.to(weight.dtype)
        return (
            _Product.apply(x, weight, bias, products) if torch.is_grad_enabled() else products.forward(x, weight, bias)
        )


class _Product(torch.autograd.Function):
    """Keeps the parameter for the backward pass and no view of it, so that its memory can be released in between."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, products: Products) -> Tensor:
        ctx.products = products
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None, weight)
        return products.forward(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        for_input, for_weight, for_bias, _ = ctx.needs_input_grad
        return (
            ctx.products.input_grad(grad, weight) if for_input else None,
            ctx.products.weight_grad(grad, x) if for_weight else None,
            grad.sum(0) if for_bias else None,
            None,
        )


@torch.no_grad()
def cut_normal_(tensor: Tensor, std: float) -> None:
    """A normal distribution cut at two deviations, by its inverse CDF: one pass, where torch's own redraws."""
    reach = 0.9544997361036416  # erf(2 / sqrt(2))
    tensor.uniform_(-reach, reach).erfinv_().mul_(std * 2**0.5)
