"""Causal attention in blocks of queries, each of which skips the keys that lie ahead of it."""

from typing import Any

import torch
from torch import Tensor

from zoo.nn import AttentionOptions, plain_attention

QUERY_BLOCK = 128


def causal_attention(q: Tensor, k: Tensor, v: Tensor, triangle: Tensor, options: AttentionOptions) -> Tensor:
    blocks, ends = q.split(QUERY_BLOCK, 2), [*range(QUERY_BLOCK, q.shape[2], QUERY_BLOCK), q.shape[2]]
    masks = (rows[..., :end] for rows, end in zip(triangle.split(QUERY_BLOCK, 2), ends, strict=True))
    parts = zip(blocks, _Prefixes.apply(k, ends), _Prefixes.apply(v, ends), masks, strict=True)
    # Joined in the order of the packed tokens, which spares the caller a copy.
    return torch.cat([plain_attention(*part, options).transpose(1, 2) for part in parts], 1).transpose(1, 2)


class _Prefixes(torch.autograd.Function):
    """The first tokens up to each end. The gradient of a slice would be padded with zeros before it is summed."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ends: list[int]) -> tuple[Tensor, ...]:
        x = x.contiguous()
        return tuple(x[:, :, :end] for end in ends)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        total = grads[-1].contiguous()
        for grad in grads[:-1]:
            total[:, :, : grad.shape[2]] += grad
        return total, None
