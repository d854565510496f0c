"""What a pre-norm decoder puts after its last block: scores for a row, or for the next token."""

from typing import Any

import torch
from torch import Tensor, nn

from zoo.api import ZooError
from zoo.nn.linear import Linear, Products, cut_normal_

# Logits exist for about this many values at a time, and their softmax runs on slices that fit a CPU's cache.
_CHUNK_VALUES, _SLICE_VALUES = 1 << 25, 1 << 19


class ScoreReadout(nn.Module):
    """[rows, H] -> [rows, size]."""

    def __init__(self, norm: nn.Module, hidden: int, size: int, *, bias: bool, std: float) -> None:
        super().__init__()
        if bias and 2 * size > hidden:
            raise ZooError(
                f"A score bias for {size} labels cannot be saved exactly with a hidden size of {hidden}. "
                "Set head.bias=false."
            )
        self.norm = norm
        self.score = Linear(hidden, size, std=std, bias=bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.norm(x))


class VocabularyReadout(nn.Module):
    """A norm, then the product with `table` [V, H]: the word table itself if `tied`, else one of that shape."""

    def __init__(self, norm: nn.Module, table: nn.Parameter, *, tied: bool, std: float) -> None:
        super().__init__()
        self.norm = norm
        self.projection = Projection(table if tied else nn.Parameter(torch.empty(table.shape)), std)

    def forward(self, x: Tensor) -> Tensor:
        """All the logits, [rows, V], in fp32."""
        return self.norm(x) @ self.projection.weight.T

    def loss(self, x: Tensor, targets: Tensor) -> Tensor:
        """The summed cross-entropy, without ever holding all the logits."""
        return self.projection(self.norm(x), targets)


class Projection(nn.Module):
    products: Products | None = None
    compute_type = torch.float32

    def __init__(self, weight: nn.Parameter, std: float) -> None:
        super().__init__()
        self.weight, self.std = weight, std

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)

    def forward(self, x: Tensor, targets: Tensor) -> Tensor:
        products = self.products or Products()
        return _CrossEntropy.apply(x, self.weight, targets, products, self.compute_type, torch.is_grad_enabled())


class _CrossEntropy(torch.autograd.Function):
    """Projection, loss and both gradients, chunk by chunk in the forward pass."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, table: Tensor, targets: Tensor, products: Products, dtype: torch.dtype, training: bool
    ) -> Tensor:
        if table.dtype != dtype:
            # Rows of a trained table share a large offset, which 16 bits round badly and the softmax ignores.
            table = torch.sub(table, table.mean(0), out=torch.empty_like(table, dtype=dtype))
        for_input, for_table = (training and needed for needed in ctx.needs_input_grad[:2])
        total = x.new_zeros((), dtype=torch.float64)
        input_grads, table_grad = [], None
        chunks = max(1, -(-len(x) * len(table) // _CHUNK_VALUES))
        for rows, wanted in zip(x.to(dtype).chunk(chunks), targets.chunk(chunks), strict=True):
            logits = products.forward(rows, table, None)
            total += _loss_(logits, wanted, leave_gradient=training)
            if for_input:
                input_grads.append(products.input_grad(logits, table))
            if for_table:
                part = products.weight_grad(logits, rows)
                table_grad = part.float() if table_grad is None else table_grad.add_(part)
        ctx.grads = [torch.cat(input_grads).to(x.dtype) if for_input else None, table_grad]
        return total.float()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.grads
        del ctx.grads  # They are scaled in place, so they serve once.
        return *(None if part is None else part.mul_(grad) for part in grads), None, None, None, None


def _loss_(logits: Tensor, targets: Tensor, *, leave_gradient: bool) -> Tensor:
    """The summed loss of logits [rows, V], in fp32. They are overwritten with their gradient if asked."""
    rows = max(1, _SLICE_VALUES // logits.shape[1]) if logits.is_cpu else len(logits)
    losses = []
    for part, wanted in zip(logits.split(rows), targets[:, None].split(rows), strict=True):
        log_probabilities = part.float().log_softmax(-1)
        chosen = log_probabilities.gather(1, wanted)
        losses.append(chosen)
        if leave_gradient:
            part.copy_(log_probabilities.exp_().scatter_(1, wanted, chosen.expm1()))
    return -torch.cat(losses).sum()
