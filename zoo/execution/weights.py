"""A parameter of the model, however it is sliced, split, sharded and stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from zoo.execution.piece import Piece
from zoo.execution.ranks import ALONE, Group
from zoo.nn import Embedding
from zoo.nn.vocabulary import centred

_LARGE = 1 << 23


@dataclass(frozen=True)
class Split:
    """What one rank of a tensor-parallel `group` has of a weight."""

    group: Group
    axis: int
    indices: Tensor


def joined(parts: Sequence[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(list(parts))


@dataclass(eq=False)
class Weight:
    parameter: nn.Parameter
    # Of the whole tensor.
    shape: tuple[int, ...]
    # The stored tensors that it fuses, and their rows. An optimizer sees each of those on its own.
    stored: list[str]
    sizes: list[int]
    # The stages that use it, in order.
    stages: list[int]
    trains: bool
    # Whether it is a matrix of the blocks.
    hidden: bool
    # For each stored tensor: its compression, and whether only its outliers train.
    formats: list[str | None]
    masked: list[bool]
    # Empty on the ranks of a pipeline that do not use it.
    pieces: list[Piece] = field(default_factory=list)
    # Whether layers reach it through a `SlicedTable`, and never through `parameter`.
    sliced: bool = False
    # The layers of a frozen word table that is held in 16 bits, less its mean row.
    centred_in: Sequence[nn.Module] = ()
    split: Split | None = None
    # Ranks with the same weight but only a part of its gradient, besides the data-parallel ones.
    partners: list[Group] = field(default_factory=list)
    # The optimizer's state: the keys of its tensors that have the weight's shape and are laid out as it is, and the
    # others' shapes and values for each stored tensor. The values are None before the first update.
    state_keys: list[str] = field(default_factory=list)
    extra_shapes: list[dict[str, tuple[int, ...]]] = field(default_factory=list)
    extras: list[dict[str, Tensor]] | None = None
    # Whether this rank has had a gradient for it in this step.
    touched: bool = False

    @property
    def decays(self) -> bool:
        """Judged by shape, since names and classes miss a plugin's own norms."""
        return len(self.shape) > 1

    @property
    def visits(self) -> bool:
        """Whether `parameter` has a value only while one of its stages runs."""
        away = any(piece.homes.weights.remote or piece.shards is not ALONE for piece in self.pieces)
        return not self.sliced and (away or any(self.formats))

    @property
    def settles_early(self) -> bool:
        """Whether the whole gradient has to leave the device as soon as its stage is over."""
        return any(piece.homes.grads.remote or piece.shards is not ALONE for piece in self.pieces)

    def attach(self, device: torch.device) -> None:
        """Take `parameter` off the meta device. Swapping keeps the object, and so keeps ties."""
        torch.utils.swap_tensors(self.parameter, nn.Parameter(self.stand_in(device), self.trains))
        if not self.sliced and not self.visits:
            self.load()
        if self.trains and not self.sliced:
            # The hook must not lead back to the parameter: Python's collector cannot see a cycle through torch.
            self.parameter.register_post_accumulate_grad_hook(partial(_collect, self.pieces[0]))

    def load(self) -> None:
        self._trim()
        self.parameter.data = self.pieces[0].value()

    def release(self) -> None:
        self.parameter.data = self.stand_in(self.parameter.device)
        self._trim()

    def settle(self, replicas: Group) -> None:
        for piece in self.pieces:
            self.touched |= piece.settle(self.partners, replicas)

    def read(self, slot: str) -> Tensor:
        """The whole tensor. Every rank that has a part of it has to ask."""
        own = joined([piece.shards.gather(piece.slots[slot].read(), piece.shape) for piece in self.pieces])
        if self.split is None:
            return own
        indices = self.split.indices.to(own.device)
        whole = own.new_zeros(self.shape, dtype=torch.float32).index_copy_(self.split.axis, indices, own.float())
        return self.split.group.sum_(whole).to(own.dtype)

    def write(self, slot: str, whole: Tensor) -> None:
        """Keep this rank's part of a tensor on the device."""
        for piece, part in zip(self.pieces, self._parts(whole), strict=True):
            piece.write(slot, part)

    def upload(self, slot: str, whole: Tensor) -> None:
        """The same for a tensor on the host, of which only a piece at a time comes to the device."""
        if self.centred_in:
            whole, mean = centred(whole, self.pieces[0].working.dtype)
            for layer in self.centred_in:
                if isinstance(layer, Embedding) and mean is not None:
                    layer.mean = self.pieces[0].homes.weights.backend.to_device(mean)
        for piece, part in zip(self.pieces, self._parts(whole), strict=True):
            if not (self.trains or any(self.formats)):
                part = part.to(piece.working.dtype)
            piece.write(slot, piece.homes.weights.backend.to_device(part))

    def row_formats(self) -> list[str | None]:
        """For each row that this rank has, if any part of the weight is compressed."""
        if not any(self.formats):
            return []
        rows = [format for format, size in zip(self.formats, self.sizes, strict=True) for _ in range(size)]
        return [rows[row] for row in self.split.indices.tolist()] if self.split and self.split.axis == 0 else rows

    def _parts(self, whole: Tensor) -> list[Tensor]:
        if self.split is not None:
            whole = whole.index_select(self.split.axis, self.split.indices.to(whole.device))
        parts = whole.split([piece.shape[0] for piece in self.pieces])
        return [piece.shards.own(part) for piece, part in zip(self.pieces, parts, strict=True)]

    def stand_in(self, device: torch.device) -> Tensor:
        """Takes no memory, and spoils any result that is computed from it."""
        shape = self.shape if self.sliced else self.pieces[0].shape
        return torch.full((), torch.nan, dtype=self.pieces[0].working.dtype, device=device).expand(shape)

    def _trim(self) -> None:
        """The memory that blocks have used is in pieces too small for a table, and a table's is more than they need."""
        if not self.hidden and self.pieces[0].homes.weights.remote and self.parameter.numel() > _LARGE:
            self.pieces[0].homes.weights.backend.trim()


def _collect(piece: Piece, parameter: Tensor) -> None:
    grad, parameter.grad = parameter.grad, None
    if grad is not None:
        piece.collect(grad)
