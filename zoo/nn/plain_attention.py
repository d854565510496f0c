"""Attention as it is written in the paper."""

import torch
from torch import Tensor

from zoo.nn.dropout import drop
from zoo.nn.kernels import AttentionOptions


def plain_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """On a rectangle. `mask` is added to the scores."""
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = (q * options.scale) @ k.mT
    return drop(_softmax(scores if mask is None else scores.add_(mask), options), options.dropout) @ v


def _softmax(scores: Tensor, options: AttentionOptions) -> Tensor:
    """torch's own computes in fp32, whatever the type of its input."""
    exact, rounded = scores.softmax(-1), options.softmax_rounding
    if rounded is None:
        return exact
    with torch.no_grad():
        values = rounded(scores.float())
        powers = rounded(rounded(values - values.amax(-1, keepdim=True)).exp())
        error = rounded(powers / rounded(powers.sum(-1, keepdim=True))).to(exact.dtype) - exact
    return exact + error
