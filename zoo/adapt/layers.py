"""The small trained modules that are hung on frozen layers. R is the rank. Their parameters are held in fp32."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.nn import Products, drop


class Factors(nn.Module):
    """The change `scale * b @ a` to one stored matrix, which starts at row `start` of its layer's weight."""

    def __init__(self, inputs: int, outputs: int, rank: int, scale: float, dropout: float = 0, start: int = 0) -> None:
        super().__init__()
        self.scale, self.dropout, self.start = scale, dropout, start
        self.a = nn.Parameter(torch.empty(rank, inputs, device="meta"))
        self.b = nn.Parameter(torch.empty(outputs, rank, device="meta"))

    def reset_parameters(self) -> None:
        nn.init.kaiming_uniform_(self.a, 5**0.5)
        nn.init.zeros_(self.b)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """As a term of a `VocabularyReadout`."""
        return drop(x, self.dropout * self.training) @ self.a.T, self.b * self.scale


class TableFactors(Factors):
    """An embedding's inputs are the token ids."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.a)
        nn.init.normal_(self.b)

    def after_lookup(self, layer: nn.Module, inputs: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        padding_id = getattr(layer, "padding_id", getattr(layer, "padding_idx", None))
        return rows + functional.embedding(inputs[0], self.a.T, padding_id) @ (self.b.T * self.scale)


class AddedRows(nn.Module):
    """What training has added to the rows `ids` of a frozen word table."""

    def __init__(self, ids: Sequence[int], table: Tensor) -> None:
        super().__init__()
        self.ids, self.vocab_size = list(ids), len(table)
        self.change = nn.Parameter(table.new_empty(len(ids), table.shape[1]))

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.change)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """As a term of a `VocabularyReadout`."""
        return x @ self.change.T, self._one_hot(torch.arange(self.vocab_size, device=x.device))

    def after_lookup(self, layer: nn.Module, inputs: tuple[Tensor, ...], rows: Tensor) -> Tensor:
        return rows + self._one_hot(inputs[0]) @ self.change

    def _one_hot(self, ids: Tensor) -> Tensor:
        return (ids[..., None] == ids.new_tensor(self.ids)).float()


class LinearAdapter(nn.ModuleList):
    """The `Factors` of a linear layer. Those with one dropout rate share a mask, and run as one pair of products."""

    # The rows or the columns of the layer's weight that a tensor-parallel rank has.
    rows: Tensor | None = None
    columns: Tensor | None = None

    def hang_on(self, layer: Any) -> None:
        self.outputs = len(layer.weight)
        layer.register_forward_pre_hook(self._before)
        layer.register_forward_hook(self._after)

    def _before(self, layer: Any, inputs: tuple[Tensor, ...]) -> Tensor:
        """One cast serves the layer and the adapter."""
        return inputs[0].to(layer.weight.dtype)

    def _after(self, layer: Any, inputs: tuple[Tensor, ...], y: Tensor) -> Tensor:
        x, shape = inputs[0].flatten(0, -2), y.shape
        parts: list[Any] = list(self)
        for rate in dict.fromkeys(part.dropout for part in parts):
            a, b = self._joined([part for part in parts if part.dropout == rate], x.dtype)
            products = getattr(layer, "products", Products())
            y = _PlusLowRank.apply(y.flatten(0, -2), drop(x, rate * self.training), a, b, products)
        return y.view(shape)

    def _joined(self, parts: Sequence[Factors], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """[R, in] and [out, R], in which each part's b is a block of its own."""
        a = torch.cat([part.a for part in parts])
        blocks = [functional.pad(p.b * p.scale, (0, 0, p.start, self.outputs - p.start - len(p.b))) for p in parts]
        b = torch.cat(blocks, 1)
        a = a if self.columns is None else a[:, self.columns]
        b = b if self.rows is None else b[self.rows]
        return a.to(dtype), b.to(dtype)


class _PlusLowRank(torch.autograd.Function):
    """Adds x aᵀ bᵀ to y."""

    @staticmethod
    def forward(ctx: Any, y: Tensor, x: Tensor, a: Tensor, b: Tensor, products: Products) -> Tensor:
        narrow = products.forward(x, a, None)
        ctx.products = products
        ctx.save_for_backward(x, narrow, a, b)
        ctx.mark_dirty(y)
        return products.add_forward_(y, narrow, b)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, narrow, a, b), products = ctx.saved_tensors, ctx.products
        narrow_grad = products.input_grad(grad, b)
        x_grad = products.input_grad(narrow_grad, a) if ctx.needs_input_grad[1] else None
        return grad, x_grad, products.weight_grad(narrow_grad, x), products.weight_grad(grad, narrow), None
