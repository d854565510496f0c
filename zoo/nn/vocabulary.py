"""Scores over the vocabulary, and their loss without ever holding all of them."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from zoo.nn.linear import Products, cut_normal_

# Logits exist for about this many values at a time, and their softmax runs on slices that fit a CPU's cache.
_CHUNK_VALUES, _SLICE_VALUES = 1 << 25, 1 << 19


class Slices(Protocol):
    """Computes for the layers of a table that is not there as a whole."""

    def lookup(self, layer: Any, ids: Tensor) -> Tensor: ...

    def logits(self, layer: "VocabularyReadout", x: Tensor) -> Tensor: ...

    def loss(self, layer: "VocabularyReadout", x: Tensor, targets: Tensor, *term: Tensor) -> tuple[Tensor, Tensor]: ...


class VocabularyReadout(nn.Module):
    """`transform`, then the product with `weight` [V, H]: the word `table` itself if `tied`, else one of its shape.

    Each of `terms` maps the transformed rows to [rows, R] and [V, R], whose product is added to the logits.
    """

    products = Products()
    compute_type = torch.float32
    sliced: Slices | None = None
    # Called once the weight has its copy in the compute type. An executor that is short of room lets the weight go.
    on_lowered: Callable[[], None] | None = None

    def __init__(
        self,
        table: nn.Parameter,
        *,
        std: float,
        tied: bool = True,
        bias: bool = False,
        transform: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.std = std
        self.transform = transform or nn.Identity()
        self.weight = table if tied else nn.Parameter(torch.empty(table.shape))
        self.bias = nn.Parameter(torch.empty(len(table))) if bias else None
        self.terms = nn.ModuleList()
        self._lowered: tuple[Tensor, Tensor | None] | None = None

    def reset_parameters(self) -> None:
        cut_normal_(self.weight, self.std)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forget(self) -> None:
        """Drop the copy in the compute type, because the weight has changed or is leaving the device."""
        self._lowered = None

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        """All the logits, [rows, V], for inference. In 16 bits each row is off by a constant."""
        x = self.transform(x)
        if self.sliced is not None:
            logits = self.sliced.logits(self, x.float())
        else:
            logits = self.products.forward(x.to(self.compute_type), *self._operands()).float()
        for narrow, wide in (term(x.float()) for term in self.terms):
            logits.addmm_(narrow, wide.T)
        return logits

    def loss(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The summed cross-entropy, and each target's share of it, which carries no gradient."""
        x = self.transform(x)
        term = [torch.cat(parts, 1) for parts in zip(*(term(x.float()) for term in self.terms), strict=True)]
        if self.sliced is not None:
            return self.sliced.loss(self, x.float(), targets, *term)
        how = self.products, self._operands(), torch.is_grad_enabled()
        return _CrossEntropy.apply(x, self.weight, self.bias, targets, *how, *term)

    @torch.no_grad()
    def _operands(self) -> tuple[Tensor, Tensor | None]:
        """The weight and the bias in the compute type."""
        if self._lowered is None:
            bias = None if self.bias is None else self.bias.detach().to(self.compute_type)
            self._lowered = centred(self.weight.detach(), self.compute_type)[0], bias
            if self.on_lowered and self.weight.dtype != self.compute_type:
                self.on_lowered()
        return self._lowered


def centred(table: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """A table in the compute type, and the mean row if that has been taken out of it.

    The rows of a trained table share a large offset, which 16 bits round badly and the softmax ignores.
    """
    if table.dtype == dtype:
        return table, None
    mean, result = table.mean(0), torch.empty_like(table, dtype=dtype)
    rows = max(1, _SLICE_VALUES // table.shape[1] if table.is_cpu else len(table))
    for part, target in zip(table.split(rows), result.split(rows), strict=True):
        target.copy_(part - mean)
    return result, mean


def token_chunks(tokens: int, vocabulary: int) -> list[slice]:
    """Nearly equal runs of tokens whose logits are few enough to hold."""
    size = max(1, -(-tokens // max(1, -(-tokens * vocabulary // _CHUNK_VALUES))))
    return [slice(start, start + size) for start in range(0, max(1, tokens), size)]


class _CrossEntropy(torch.autograd.Function):
    """Projection, loss and all gradients, chunk by chunk in the forward pass.

    The weight and the bias are inputs only to receive their gradients; `operands` are their values.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        _weight: Tensor,
        _bias: Tensor | None,
        targets: Tensor,
        products: Products,
        operands: tuple[Tensor, Tensor | None],
        training: bool,
        *term: Tensor,
    ) -> tuple[Tensor, Tensor]:
        table, bias = operands
        for_input, for_table, for_bias = (training and needed for needed in ctx.needs_input_grad[:3])
        losses, input_grads, table_grad, bias_grad = [], [], None, None
        term_grads = [torch.zeros_like(part) for part in term if training]
        for chunk in token_chunks(len(x), len(table)):
            rows, wanted = x[chunk].to(table.dtype), targets[chunk]
            logits = products.forward(rows, table, bias)
            if term:
                narrow, wide = term[0][chunk].to(table.dtype), term[1].to(table.dtype)
                products.add_forward_(logits, narrow, wide)
            losses += _losses_(logits, wanted, leave_gradient=training)
            if term_grads:
                term_grads[0][chunk] = products.input_grad(logits, wide)
                term_grads[1] += products.weight_grad(logits, narrow)
            if for_input:
                input_grads.append(products.input_grad(logits, table))
            if for_table:
                table_grad = with_table_grad(table_grad, products, logits, rows)
            if for_bias:
                bias_grad = logits.sum(0).float() + (0 if bias_grad is None else bias_grad)
        ctx.grads = [torch.cat(input_grads).to(x.dtype) if for_input else None, table_grad, bias_grad]
        ctx.grads += *[None] * 4, *term_grads
        each = torch.cat(losses)
        ctx.mark_non_differentiable(each)
        return each.sum(), each

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _each: Tensor) -> tuple[Tensor | None, ...]:
        grads = ctx.grads
        del ctx.grads  # They are scaled in place, so they serve once.
        return tuple(None if part is None else part.mul_(grad) for part in grads)


def with_table_grad(total: Tensor | None, products: Products, logits_grad: Tensor, x: Tensor) -> Tensor:
    """Add a chunk's share to the table's gradient in fp32. A CPU forms it for a few words at a time."""
    fresh, words = total is None, max(1, 2 * _SLICE_VALUES // x.shape[1] if x.is_cpu else logits_grad.shape[1])
    total = x.new_empty(logits_grad.shape[1], x.shape[1], dtype=torch.float32) if total is None else total
    for target, columns in zip(total.split(words), logits_grad.split(words, 1), strict=True):
        (target.copy_ if fresh else target.add_)(products.weight_grad(columns, x))
    return total


def _losses_(logits: Tensor, targets: Tensor, *, leave_gradient: bool) -> list[Tensor]:
    """The losses of logits [rows, V], in fp32. The logits are overwritten with their gradient if asked."""
    rows = max(1, _SLICE_VALUES // logits.shape[1] if logits.is_cpu else len(logits))
    losses = []
    for part, wanted in zip(logits.split(rows), targets[:, None].split(rows), strict=True):
        scores = part.float()
        shares = scores.softmax(-1)
        # By way of the likeliest word, since the target's own share may be too small for fp32.
        losses.append(scores.amax(1) - scores.gather(1, wanted)[:, 0] - shares.amax(1).log_())
        if leave_gradient:
            part.copy_(shares.scatter_(1, wanted, shares.gather(1, wanted) - 1))
    return losses
