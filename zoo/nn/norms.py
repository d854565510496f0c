"""Norms. They compute in fp32 under every precision."""

from typing import Any

import torch
from torch import Tensor, nn

LayerNorm = nn.LayerNorm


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
