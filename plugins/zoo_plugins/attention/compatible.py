"""Attention as it is written in the paper."""

import torch
from torch import Tensor

from zoo.nn import AttentionOptions, Rectangle, drop


def attend(q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
    return masked_attention(q, k, v, rectangle.mask(options, q), options)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """torch's softmax computes in fp32 whatever the type of its input."""
    if (group := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    scores = q @ k.mT
    scores = scores * options.scale if mask is None else torch.add(mask, scores, alpha=options.scale)
    return drop(scores.softmax(-1), options.dropout) @ v
