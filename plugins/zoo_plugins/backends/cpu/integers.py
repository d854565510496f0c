"""Products in 8-bit integers, with a scale for each row of the weight and one for each token.

A few inputs of a layer are far larger than the rest, and would leave those only a few levels. So runs of inputs are
first mixed by a Hadamard matrix, which spreads such a value over its run. Mixing the weight alike keeps the product.
"""

from functools import cache
from math import gcd

import torch
from torch import Tensor

from zoo.nn import Products

_LEVELS, _OFFSET, _RUN = 127, 128, 32
# Without VNNI, neighbouring products are summed in 16 bits, which only weights this small cannot overflow.
_SAFE_LEVELS = 63
# For so few tokens, encoding them takes longer than it saves. torch's kernel for that reads whole vectors of inputs.
_FEW_ROWS, _VECTOR = 3, 32


def quantised(weight: Tensor) -> Products:
    run = gcd(weight.shape[1], _RUN)
    product = _Product(_mixed(weight.float(), run) / run, _LEVELS if _sums_exactly() else _SAFE_LEVELS)

    @cache
    def unmixed() -> tuple[Tensor, Tensor]:
        codes, steps = _encode(_mixed(product.weight(), run), _LEVELS)
        return codes, steps.flatten().bfloat16()

    def forward(x: Tensor, _: Tensor, bias: Tensor | None) -> Tensor:
        if x.shape[0] <= _FEW_ROWS and x.shape[1] % _VECTOR == 0:
            y = torch._weight_int8pack_mm(x.bfloat16().contiguous(), *unmixed()).to(x.dtype)
            return y if bias is None else y.add_(bias)
        return product(_mixed(x, run), bias)

    return Products(forward)


class _Product:
    def __init__(self, weight: Tensor, levels: int) -> None:
        codes, steps = _encode(weight, levels)
        self._packed, self._steps = torch.ops.onednn.qlinear_prepack(codes, None), steps.flatten()
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)

    def weight(self) -> Tensor:
        return (self._packed.to_dense() * self._steps).T.contiguous()

    def __call__(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if not len(x):
            return x.new_empty(0, len(self._steps))
        codes, steps = _encode(x, _LEVELS)
        # oneDNN has fast kernels only for unsigned inputs.
        inputs, weight = (
            (codes.view(torch.uint8).bitwise_xor_(_OFFSET), 1, _OFFSET),
            (self._packed, self._steps, self._zeros),
        )
        y = torch.ops.onednn.qlinear_pointwise.default(*inputs, *weight, None, 1, 0, x.dtype, "none", [], "")
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)


@cache
def _sums_exactly() -> bool:
    ones = torch.ones(64, 64)
    return torch.allclose(_Product(ones, _LEVELS)(ones, None), ones @ ones, rtol=0.1)


def _mixed(x: Tensor, run: int) -> Tensor:
    """Mixing twice multiplies by `run`."""
    return (x.reshape(-1, run) @ _hadamard(run, x.dtype)).view(x.shape)


@cache
def _hadamard(size: int, dtype: torch.dtype) -> Tensor:
    return torch.tensor(
        [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)], dtype=dtype
    )


def _encode(x: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the step between them. Rounding the step to 16 bits can take a code half a level over."""
    bits = x.view(torch.int16 if x.itemsize == 2 else torch.int32)
    # Without their sign, floats are ordered as their bits are, and integers are quicker to compare.
    sizes = bits & torch.iinfo(bits.dtype).max
    steps = sizes.amax(1, keepdim=True).view(x.dtype).div_(levels - 0.5).clamp_(min=torch.finfo(x.dtype).tiny)
    return torch.div(x, steps, out=sizes.view(x.dtype)).round_().to(torch.int8), steps
