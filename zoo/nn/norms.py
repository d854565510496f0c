"""Norms. They compute in fp32 under every precision."""

from typing import Any

import torch
from torch import Tensor, nn

from zoo.config.model import NormType
from zoo.errors import ZooError
from zoo.nn.attention import Attention

LayerNorm = nn.LayerNorm


class RMSNorm(nn.Module):
    def __init__(self, size: int, eps: float) -> None:
        super().__init__()
        self.normalized_shape, self.eps = (size,), eps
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


def replace_norms(
    model: nn.Module,
    norm_type: NormType | None,
    *,
    eps: float | None = None,
    bias: bool | None = None,
    elementwise_affine: bool = True,
) -> None:
    """None keeps what each norm has. The norms of attention's queries and keys stay as they are."""
    found: list[tuple[nn.Module, str, Any]] = [
        (parent, name, child)
        for parent in model.modules()
        for name, child in parent.named_children()
        if type(child) in (LayerNorm, RMSNorm, nn.RMSNorm) and not isinstance(parent, Attention)
    ]
    if not found:
        raise ZooError("This family has norms of its own kind. Leave model.norm_type and model.norm_kwargs out.")
    for parent, name, old in found:
        [size], was_layer_norm = old.normalized_shape, isinstance(old, LayerNorm)
        new: nn.Module
        if norm_type == "layernorm" or (norm_type is None and was_layer_norm):
            had_bias = not was_layer_norm or old.bias is not None
            new = LayerNorm(size, eps or old.eps, elementwise_affine, had_bias if bias is None else bias)
        else:
            new = RMSNorm(size, eps or old.eps) if elementwise_affine else nn.RMSNorm(size, eps or old.eps, False)
        parent.register_module(name, new)


def _inverse_rms(x: Tensor, eps: float) -> Tensor:
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.full_like(norm, eps).addcmul_(norm, norm, value=1 / x.shape[-1]).rsqrt_()


class _RMSNorm(torch.autograd.Function):
    """On a CPU torch has no kernel for this norm. It takes a dozen operations, and keeps a tensor for each."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        scale = _inverse_rms(x, eps)
        ctx.save_for_backward(x, scale, weight)
        return (x * scale).mul_(weight)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None]:
        """That of a layer norm with a mean of zero, less the term by which that would have centred it."""
        x, scale, weight = ctx.saved_tensors
        wanted = [True, ctx.needs_input_grad[1], False]
        for_input, for_weight, _ = torch.ops.aten.native_layer_norm_backward(
            grad, x, weight.shape, torch.zeros_like(scale), scale, weight, None, wanted
        )
        return for_input.add_((grad @ weight)[..., None].mul_(scale), alpha=1 / len(weight)), for_weight, None
