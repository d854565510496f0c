"""Attention as it is written in the paper."""

import torch
from torch import Tensor

from zoo.nn.dropout import drop
from zoo.nn.kernels import AttentionOptions


def plain_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """On a rectangle. `mask` is added to the scores."""
    rows, heads, queries, size = q.shape
    # The heads that share a key head act as its queries, so that no key is copied.
    scores = (q * options.scale).reshape(rows, k.shape[1], -1, size) @ k.mT
    if mask is not None:
        scores = (scores.view(rows, heads, queries, -1) + mask).view(scores.shape)
    return (drop(_softmax(scores, options), options.dropout) @ v).view(q.shape)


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
