"""Dropout that draws 16 bits a value in bulk. torch's CPU kernel draws a double for each, one at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 1 << 16


def drop(x: Tensor, rate: float) -> Tensor:
    """The mask follows from the state of torch's generator, like torch's own. On CPU `rate` is rounded to 1/65,536."""
    if rate == 0:
        return x
    if x.device.type != "cpu":
        return functional.dropout(x, rate)
    dropped = min(round(rate * _LEVELS), _LEVELS - 1)
    words = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw((x.numel() + 3) // 4)
    keep = words.view(np.uint16)[: x.numel()] >= dropped
    return _Mask.apply(x, torch.from_numpy(keep.view(np.uint8)).view(x.shape), _LEVELS / (_LEVELS - dropped))


class _Mask(torch.autograd.Function):
    """Keeps a byte a value for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return ctx.saved_tensors[0].to(grad.dtype).mul_(grad).mul_(ctx.scale), None, None


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.rate) if self.training else x
