"""Self-attention over packed tokens. The kernel that does the work is set from outside."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from zoo.nn.kernels import AttentionKernel, AttentionOptions
from zoo.nn.linear import Linear
from zoo.nn.packed import Packed
from zoo.nn.rotary import Rotary


class Attention(nn.Module):
    """[T, H] -> [kept tokens, H].

    The rows of `qkv.weight` are all queries, then all keys, then all values; `split` makes them three layers, `q`,
    `k` and `v`. `head_norm` builds the norms `q_norm` and `k_norm`, which act on each head before the rotation.
    """

    kernel: AttentionKernel
    softmax_rounding: Callable[[Tensor], Tensor] | None = None

    def __init__(
        self,
        size: int,
        heads: int,
        *,
        causal: bool,
        dropout: float,
        std: float,
        out_std: float,
        kv_heads: int | None = None,
        head_size: int | None = None,
        bias: bool = True,
        out_bias: bool = True,
        split: bool = False,
        rotary: Rotary | None = None,
        reach: int | None = None,
        head_norm: Callable[[int], nn.Module] | None = None,
    ) -> None:
        super().__init__()
        self.head_size = head_size or size // heads
        self.head_counts = heads, kv_heads or heads, kv_heads or heads
        self.causal, self.dropout, self.rotary, self.reach, self.split = causal, dropout, rotary, reach, split
        if split:
            self.q, self.k, self.v = (Linear(size, n * self.head_size, std=std, bias=bias) for n in self.head_counts)
        else:
            self.qkv = Linear(size, sum(self.head_counts) * self.head_size, std=std, bias=bias)
        self.q_norm, self.k_norm = (head_norm(self.head_size) if head_norm else None for _ in range(2))
        self.out = Linear(heads * self.head_size, size, std=out_std, bias=out_bias)

    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        projected = torch.cat([self.q(x), self.k(x), self.v(x)], 1) if self.split else self.qkv(x)
        heads, (n, g, _) = projected.view(x.shape[0], -1, self.head_size), self.head_counts
        if self.rotary is not None and self.q_norm is None:
            # Queries and keys lie side by side, so one rotation serves both.
            qk, v = heads.split_with_sizes((n + g, g), 1)
            q, k = self.rotary(qk, batch).split_with_sizes((n, g), 1)
        else:
            q, k, v = heads.split_with_sizes(self.head_counts, 1)
            if self.q_norm is not None and self.k_norm is not None:
                q, k = self.q_norm(q).to(v.dtype), self.k_norm(k).to(v.dtype)
            if self.rotary is not None:
                q, k = self.rotary(q, batch), self.rotary(k, batch)

        dropout = self.dropout if self.training else 0
        options = AttentionOptions(self.causal, self.head_size**-0.5, dropout, self.reach, self.softmax_rounding)
        kernel = self.kernel if batch.cache is None else batch.cache.layer(self).attend
        return self.out(kernel(batch.narrow(q), k, v, batch, options).flatten(1))
