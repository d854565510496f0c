"""Products in 8-bit integers, with a scale for each row of the weight and one for each token."""

from functools import cache

import torch
from torch import Tensor

from zoo.nn import Products

_LEVELS = 127
# Without VNNI, neighbouring products are summed in 16 bits, which only weights this small cannot overflow.
_SAFE_LEVELS = 63
_OFFSET = 128
# For so few tokens, encoding them takes longer than it saves. torch's kernel for that reads whole vectors of inputs.
_FEW_ROWS, _VECTOR = 3, 32


def quantised(weight: Tensor) -> Products:
    return _quantised(weight, _LEVELS if _sums_exactly() else _SAFE_LEVELS)


@cache
def _sums_exactly() -> bool:
    ones = torch.ones(64, 64)
    return torch.allclose(_quantised(ones, _LEVELS).forward(ones, ones, None), ones @ ones, rtol=0.1)


def _quantised(weight: Tensor, levels: int) -> Products:
    codes, steps = _encode(weight.float(), levels)
    packed, zeros = torch.ops.onednn.qlinear_prepack(codes, None), torch.zeros(len(weight), dtype=torch.int64)
    layer = packed, steps.flatten(), zeros

    @cache
    def unpacked() -> tuple[Tensor, Tensor]:
        return packed.to_dense().T.contiguous(), layer[1].bfloat16()

    def forward(x: Tensor, _: Tensor, bias: Tensor | None) -> Tensor:
        if x.shape[0] <= _FEW_ROWS and x.shape[1] % _VECTOR == 0:
            y = torch._weight_int8pack_mm(x.bfloat16().contiguous(), *unpacked()).to(x.dtype)
            return y if bias is None else y.add_(bias)
        if not len(x):
            return x.new_empty(0, len(zeros))
        codes, steps = _encode(x, _LEVELS)
        # oneDNN has fast kernels only for unsigned inputs.
        unsigned = codes.view(torch.uint8).bitwise_xor_(_OFFSET)
        y = torch.ops.onednn.qlinear_pointwise.default(
            unsigned, 1, _OFFSET, *layer, None, 1, 0, x.dtype, "none", [], ""
        )
        return y.mul_(steps) if bias is None else torch.addcmul(bias, y, steps, out=y)

    return Products(forward)


def _encode(x: Tensor, levels: int) -> tuple[Tensor, Tensor]:
    """Codes, and for each row the step between them. Rounding the step to 16 bits can take a code half a level over."""
    bits = x.view(torch.int16 if x.itemsize == 2 else torch.int32)
    # Without their sign, floats are ordered as their bits are, and integers are quicker to compare.
    sizes = bits & torch.iinfo(bits.dtype).max
    steps = sizes.amax(1, keepdim=True).view(x.dtype).div_(levels - 0.5).clamp_(min=torch.finfo(x.dtype).tiny)
    return torch.div(x, steps, out=sizes.view(x.dtype)).round_().to(torch.int8), steps
