"""16-bit arithmetic, emulated on fp32 tensors."""

from collections.abc import Callable

import torch
from torch import Tensor

from zoo.config.precision import HalfType
from zoo.nn import Products

Rounding = Callable[[Tensor], Tensor]
_EXPONENT_BITS = 0x7F800000


def to_cbfloat16(x: Tensor) -> Tensor:
    """To the nearest value with 6 exponent and 9 mantissa bits, ties to even, with subnormals and infinities.

    Cerebras does not publish the exponent's bias. This takes 31, as IEEE 754 would.
    """
    power = (x.view(torch.int32) & _EXPONENT_BITS).view(torch.float32).clamp_(2.0**-30, 2.0**32)
    # Adding this pushes the bits beyond the ninth out of fp32's mantissa. The scaling overflows from 2^32 on.
    shift = power.mul_(1.5 * 2**14)
    return (x + shift).sub_(shift).mul_(2.0**96).mul_(2.0**-96)


ROUNDINGS: dict[HalfType, Rounding] = {
    "bfloat16": lambda x: x.bfloat16().float(),
    "float16": lambda x: x.half().float(),
    "cbfloat16": to_cbfloat16,
}


def throughout(products: Products, rounded: Rounding) -> Products:
    """Products whose operands and results all have the short type, and whose sums are in fp32."""

    def wrap(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: rounded(product(*(x if x is None else rounded(x) for x in operands)))

    return Products(wrap(products.forward), wrap(products.input_grad), wrap(products.weight_grad))


def at_boundaries(products: Products, rounded: Rounding) -> Products:
    """Products in fp32 of an input that has passed through the short type, as its gradient does on the way back."""
    return Products(
        lambda x, weight, bias: products.forward(rounded(x), weight, bias),
        lambda grad, weight: rounded(products.input_grad(grad, weight)),
        lambda grad, x: products.weight_grad(grad, rounded(x)),
    )
