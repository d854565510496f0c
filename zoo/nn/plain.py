"""Attention as it is written in the paper."""

from typing import Any

import torch
from torch import Tensor

from zoo.nn.dropout import draw_mask, drop, masked
from zoo.nn.kernels import FEW_KEYS, AttentionOptions


def plain_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """On a rectangle. `mask` is added to the scores."""
    rows, heads, queries, size = q.shape
    # The heads that share a key head act as its queries, so that no key is copied.
    q, k, v = q.reshape(rows * k.shape[1], -1, size), k.flatten(0, 1), v.flatten(0, 1)
    scores = torch.baddbmm(q.new_empty(()), q, k.mT, beta=0, alpha=options.scale)
    if mask is not None:
        # A constant changes no gradient, so it is added out of autograd's sight, where no copy is needed.
        (scores if mask.requires_grad else scores.detach()).view(rows, heads, queries, -1).add_(mask)
    weights = _softmax(scores, options)
    if options.dropout and weights.is_cpu:
        result = _DroppedProduct.apply(weights, v, *draw_mask(weights.shape, options.dropout))
    else:
        result = drop(weights, options.dropout) @ v
    return result.view(rows, heads, queries, size)


def _softmax(scores: Tensor, options: AttentionOptions) -> Tensor:
    """torch's own computes in fp32, whatever the type of its input. On a CPU, short rows are quicker widened first."""
    wide = scores.float() if scores.is_cpu and scores.shape[-1] < FEW_KEYS and scores.itemsize == 2 else scores
    exact, rounded = wide.softmax(-1).to(scores.dtype), options.softmax_rounding
    if rounded is None:
        return exact
    with torch.no_grad():
        values = rounded(scores.float())
        powers = rounded(rounded(values - values.amax(-1, keepdim=True)).exp())
        error = rounded(powers / rounded(powers.sum(-1, keepdim=True))).to(exact.dtype) - exact
    return exact + error


class _DroppedProduct(torch.autograd.Function):
    """`drop(weights) @ v`. It keeps no second copy of the weights, and scales the result, which is smaller."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, v: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(weights, v, keep)
        ctx.scale = scale
        return (masked(weights, keep) @ v).mul_(scale)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        weights, v, keep = ctx.saved_tensors
        grad, keep = grad * ctx.scale, keep.to(grad.dtype, copy=True)
        return (grad @ v.mT).mul_(keep), keep.mul_(weights).mT @ grad, None, None
