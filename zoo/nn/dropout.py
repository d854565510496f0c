"""Dropout that draws a byte a value, in bulk. torch's CPU kernel draws a double for each, one at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_LEVELS = 256


def drop(x: Tensor, rate: float) -> Tensor:
    """The mask follows from the state of torch's generator, like torch's own."""
    if rate == 0:
        return x
    return _Mask.apply(x, *draw_mask(x.shape, rate)) if x.is_cpu else functional.dropout(x, rate)


def draw_mask(shape: torch.Size, rate: float) -> tuple[Tensor, float]:
    """On the host: 1 for each value that stays, and the factor that keeps the mean.

    One mask's rate is a multiple of 1/256, rounded up or down at random so that it is `rate` on average.
    """
    random, size = np.random.SFC64(int(torch.randint(1 << 62, ()))), shape.numel()
    dropped = min(int(rate * _LEVELS + random.random_raw() / 2**64), _LEVELS - 1)
    keep = random.random_raw((size + 7) // 8).view(np.uint8)[:size] >= dropped
    return torch.from_numpy(keep.view(np.uint8)).view(shape), _LEVELS / (_LEVELS - dropped)


def masked(x: Tensor, keep: Tensor) -> Tensor:
    return keep.to(x.dtype).mul_(x)


class _Mask(torch.autograd.Function):
    """Keeps a byte a value for the backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return masked(x, keep).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return masked(grad, *ctx.saved_tensors).mul_(ctx.scale), None, None


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        return drop(x, self.rate) if self.training else x
