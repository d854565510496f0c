"""The routes that a matrix product can take on a CPU."""

from collections.abc import Callable
from dataclasses import replace
from math import gcd

import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn import Products

Forward = Callable[[Tensor, Tensor, Tensor | None], Tensor]

# Up to this many rows, reading the weight takes longer than the arithmetic.
FEW_ROWS = 64
# A sum over many more terms than this, as over a vocabulary, falls out of the cache.
_TERMS = 4096


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


ONEDNN = Products(_onednn, lambda grad, weight: _onednn(grad, weight.T), lambda grad, x: _onednn(grad.T, x.T))


def _input_grad_in_parts(grad: Tensor, weight: Tensor) -> Tensor:
    if len(weight) <= 4 * _TERMS:
        return grad @ weight
    total = grad.new_zeros(len(grad), weight.shape[1], dtype=torch.float32)
    for columns, rows in zip(grad.split(_TERMS, 1), weight.split(_TERMS), strict=True):
        total += columns @ rows
    return total.to(grad.dtype)


NATIVE_BF16 = Products(input_grad=_input_grad_in_parts)


def prepacked(weight: Tensor, gelu: str = "") -> Products:
    """Otherwise oneDNN lays a weight out afresh in every product, which for few rows is half of the work.

    `gelu` is the approximation, as torch names it, of a GELU to apply to the result while that is in registers.
    """
    packed, after = torch.ops.mkldnn._reorder_linear_weight(weight), "gelu" if gelu else "none"
    product = torch.ops.mkldnn._linear_pointwise.default
    return Products(lambda x, _, bias: product(x, packed, bias, after, [], gelu))


def by_slabs(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For few rows: each thread streams its own slab of the weight past them. MKL would first copy the weight."""
    (rows, inputs), outputs = x.shape, weight.shape[0]
    slabs = gcd(outputs, torch.get_num_threads())
    columns = x.as_strided((slabs, inputs, rows), (0, x.stride(1), x.stride(0)))
    y = torch.bmm(weight.view(slabs, -1, inputs), columns)
    y = y.view(1, outputs) if rows == 1 else y.view(outputs, rows).T.contiguous()
    return y if bias is None else y.add_(bias)


def with_few_rows(products: Products, forward: Forward, rows: int = FEW_ROWS) -> Products:
    usual = products.forward
    return replace(
        products, forward=lambda x, weight, bias: (forward if 0 < x.shape[0] <= rows else usual)(x, weight, bias)
    )


def widened(products: Products) -> Products:
    """16 bits in and out, by way of fp32. 16-bit hardware sums in fp32 too, so only the rounding differs."""

    def widen(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: product(*(x if x is None else x.float() for x in operands)).to(operands[0].dtype)

    wide = Products(widen(products.forward), widen(products.input_grad), widen(products.weight_grad))
    # For a row or two torch has a quick 16-bit loop of its own, and widening the weight would be most of the work.
    return with_few_rows(wide, functional.linear, rows=2)
