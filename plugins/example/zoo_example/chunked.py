"""`attention_kernel=chunked`. Outside training, the scores of only a few queries exist at a time."""

import torch
from torch import Tensor

from zoo.nn import AttentionOptions, Rectangle, plain_attention


def attend(size: int, q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
    mask, chunks = rectangle.mask(options, q), q.split(size, 2)
    masks = [None] * len(chunks) if mask is None else mask.expand(-1, -1, q.shape[2], -1).split(size, 2)
    return torch.cat([plain_attention(part, k, v, own, options) for part, own in zip(chunks, masks, strict=True)], 2)
