"""FlashAttention on packed tokens, with no padding and no mask."""

import numpy as np
import torch
from torch import Tensor

from zoo.nn import AttentionKernel, AttentionOptions, Packed

_LARGEST_HEAD, _ALIGNMENT = 256, 8


def with_flash(otherwise: AttentionKernel) -> AttentionKernel:
    def kernel(q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        fits = q.itemsize == 2 and q.shape[2] <= _LARGEST_HEAD and q.shape[2] % _ALIGNMENT == 0
        # It would take fewer queries than keys to be each row's last, and a last block's may be any.
        usable = fits and batch.kept is None and options.softmax_rounding is None
        return (_flash if usable else otherwise)(q, k, v, batch, options)

    return kernel


def _flash(q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
    """The operator behind `torch.nn.attention.varlen`, which has no dropout."""
    bounds = batch.derived(_flash, lambda: batch.sent(np.cumsum([0, *batch.lengths], dtype=np.int32)))
    longest, reach = int(batch.lengths.max()), -1 if options.reach is None else options.reach
    window = {"window_size_left": reach, "window_size_right": 0 if options.causal else reach}
    return torch.ops.aten._flash_attention_forward(
        q, k, v, bounds, bounds, longest, longest, options.dropout, options.causal, False, scale=options.scale, **window
    )[0]
