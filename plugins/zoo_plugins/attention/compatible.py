"""Plain matrix products and a softmax."""

from torch import Tensor

from zoo.nn import AttentionOptions, Backend, Rectangle, plain_attention


def attend(
    backend: Backend, q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions
) -> Tensor:
    dtype = q.dtype
    if not backend.is_fast_at(dtype):
        q, k, v = q.float(), k.float(), v.float()
    return plain_attention(q, k, v, rectangle.mask(options, q), options).to(dtype)
