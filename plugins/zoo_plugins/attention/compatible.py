"""Attention as it is written in the paper."""

import torch
from torch import Tensor

from zoo.nn import AttentionOptions, Rectangle, dropout


def attend(q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
    return masked_attention(q, k, v, rectangle.mask(options.causal, q), options)


def masked_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, options: AttentionOptions) -> Tensor:
    """torch's softmax computes in fp32 whatever the type of its input."""
    scores = q @ k.mT
    scores = scores * options.scale if mask is None else torch.add(mask, scores, alpha=options.scale)
    return dropout(scores.softmax(-1), options.dropout) @ v
