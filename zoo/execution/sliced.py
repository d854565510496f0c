"""A word table of which the device sees one slice at a time, and a tensor-parallel rank only its own slices."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from zoo.execution.piece import Piece
from zoo.execution.ranks import ALONE
from zoo.execution.store import ALL, ahead
from zoo.execution.weights import Weight
from zoo.nn import Embedding, VocabularyReadout
from zoo.nn.vocabulary import centred, token_chunks, with_table_grad


class SlicedTable:
    """Gradients go straight to the pieces. The parameter is an input of the functions only to put them in the graph."""

    def __init__(self, weight: Weight) -> None:
        self.weight, self.group = weight, ALONE if weight.split is None else weight.split.group
        first = self.group.share(weight.shape[0]).start
        ends = list(accumulate((piece.shape[0] for piece in weight.pieces), initial=first))
        self.spans = list(zip(map(slice, ends, ends[1:]), weight.pieces, strict=True))

    def slices(self) -> Iterator[tuple[slice, Piece, Tensor]]:
        for ids, piece in ahead(self.spans, lambda span: span[1].working.prefetch()):
            yield ids, piece, piece.value()

    def lookup(self, layer: Embedding, ids: Tensor) -> Tensor:
        return _Lookup.apply(layer.weight if layer.learns else layer.weight.detach(), ids, self, layer.padding_id)

    def logits(self, layer: VocabularyReadout, x: Tensor) -> Tensor:
        logits = x.new_zeros(len(x), self.weight.shape[0], dtype=torch.float32)
        for ids, _, table in self.slices():
            logits[:, ids] = _Slice(layer, table, ids, x).logits(ALL)
        return self.group.sum_(logits)

    def loss(self, layer: VocabularyReadout, x: Tensor, targets: Tensor, *term: Tensor) -> tuple[Tensor, Tensor]:
        return _CrossEntropy.apply(x, layer.weight, layer.bias, targets, self, layer, *term)


def _inside(ids: Tensor, span: slice) -> Tensor:
    return ((span.start <= ids) & (ids < span.stop)).nonzero()[:, 0]


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, ids: Tensor, table: SlicedTable, padding_id: int | None) -> Tensor:
        ctx.ids, ctx.table, ctx.padding_id = ids, table, padding_id
        rows = weight.new_zeros(len(ids), weight.shape[1], dtype=torch.float32)
        for span, _, values in table.slices():
            tokens = _inside(ids, span)
            rows[tokens] = values[ids[tokens] - span.start].float()
        return table.group.sum_(rows)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, ...]:
        ids = ctx.ids if ctx.padding_id is None else ctx.ids.where(ctx.ids != ctx.padding_id, -1)
        for span, piece in ctx.table.spans:
            tokens = _inside(ids, span)
            rows = (ids[tokens] - span.start)[None]
            piece.collect(torch.sparse_coo_tensor(rows, grad[tokens], piece.shape, check_invariants=False))
        return (None,) * 4


class _Slice:
    """A slice in the compute type. The mean row, taken out so that 16 bits round well, is put back in fp32."""

    def __init__(self, layer: VocabularyReadout, table: Tensor, ids: slice, x: Tensor, *term: Tensor) -> None:
        self._ids, self._x, self._term = ids, x, term
        self.products, self._bias = layer.products, None if layer.bias is None else layer.bias[ids]
        self.table, self._mean = centred(table, layer.compute_type)

    def logits(self, rows: slice) -> Tensor:
        x = self._x[rows]
        logits = self.products.forward(x.to(self.table.dtype), self.table, None).float()
        if self._term:
            logits.addmm_(self._term[0][rows], self._term[1][self._ids].T)
        logits = logits if self._mean is None else logits.add_((x @ self._mean)[:, None])
        return logits if self._bias is None else logits.add_(self._bias)

    def input_grad(self, grad: Tensor) -> Tensor:
        """Both terms come from the same rounded gradient, as they would in one product."""
        result = self.products.input_grad(grad, self.table).float()
        return result if self._mean is None else result.addr_(grad.sum(1, dtype=torch.float32), self._mean)


class _CrossEntropy(torch.autograd.Function):
    """No slice's gradient is known before all have been seen, so the backward pass computes the logits again."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        _weight: Tensor,
        _bias: Tensor | None,
        targets: Tensor,
        table: SlicedTable,
        layer: VocabularyReadout,
        *term: Tensor,
    ) -> tuple[Tensor, Tensor]:
        # For each rank: the logarithm of its share of the softmax's denominator, and the target's logit if it has it.
        found = x.new_zeros(2, table.group.size, len(x))
        totals, chosen = found[:, table.group.rank]
        totals.fill_(-torch.inf)
        for span, _, values in table.slices():
            part = _Slice(layer, values, span, x, *term)
            for rows in token_chunks(len(x), len(values)):
                logits, tokens = part.logits(rows), _inside(targets[rows], span)
                totals[rows] = totals[rows].logaddexp(logits.logsumexp(1))
                chosen[rows][tokens] = logits[tokens, targets[rows][tokens] - span.start]
        totals, chosen = table.group.sum_(found)
        ctx.table, ctx.layer, totals = table, layer, totals.logsumexp(0)
        ctx.save_for_backward(x, targets, totals, *term)
        each = totals - chosen.sum(0)
        ctx.mark_non_differentiable(each)
        return each.sum(), each

    @staticmethod
    def backward(ctx: Any, grad: Tensor, _each: Tensor) -> tuple[Tensor | None, ...]:
        (x, targets, totals, *term), table = ctx.saved_tensors, ctx.table
        _, for_table, for_bias = ctx.needs_input_grad[:3]
        input_grad, bias_grad = torch.zeros_like(x), x.new_zeros(table.weight.shape[0])
        term_grads = [torch.zeros_like(part) for part in term]
        for span, piece, values in table.slices():
            part, table_grad = _Slice(ctx.layer, values, span, x, *term), None
            for rows in token_chunks(len(x), len(values)):
                shares, tokens = part.logits(rows).sub_(totals[rows, None]).exp_(), _inside(targets[rows], span)
                shares[tokens, targets[rows][tokens] - span.start] -= 1
                if for_bias:
                    bias_grad[span] += shares.sum(0)
                if term:
                    term_grads[0][rows].addmm_(shares, term[1][span])
                    term_grads[1][span].addmm_(shares.T, term[0][rows])
                shares = shares.to(part.table.dtype)
                input_grad[rows] += part.input_grad(shares)
                if for_table:
                    table_grad = with_table_grad(table_grad, part.products, shares, x[rows].to(shares.dtype))
            if table_grad is not None:
                piece.collect(table_grad.mul_(grad))
                piece.spill()
        grads = input_grad, None, bias_grad if for_bias else None, None, None, None, *term_grads
        return tuple(None if part is None else table.group.sum_(part).mul_(grad) for part in grads)
