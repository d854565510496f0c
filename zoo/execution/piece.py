"""The unit that is moved, sharded and updated: all that a rank has of a weight, or one slice of a word table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from zoo.execution.compressed import Compressed
from zoo.execution.ranks import ALONE, Group
from zoo.execution.store import ALL, Buffer, Store
from zoo.nn import squared_norm

# The slots of a trained piece, besides one for each tensor of the optimizer's state.
MASTER, GRAD, MASK = "master", "grad", "mask"


@dataclass(frozen=True)
class Homes:
    weights: Store
    grads: Store
    state: Store
    # For a gradient that is not finished, while other stages run.
    unfinished: Store


class Piece:
    """`working` is what the layers compute with. In fp32 it is the master itself, and a frozen piece has nothing else.

    `shape` is that of the piece before `shards` divide its rows. `slots` gives the type of each slot to keep. With
    `formats`, one for each row, `working` is compressed, and its gradient goes straight through to the master.
    """

    def __init__(
        self,
        shape: Sequence[int],
        dtype: torch.dtype,
        slots: Mapping[str, torch.dtype],
        homes: Homes,
        shards: Group,
        formats: Sequence[str | None],
    ) -> None:
        self.shape, self.homes, self.shards = tuple(shape), homes, shards
        rows = shards.share(shape[0])
        own = (len(rows), *shape[1:])
        self.working = (
            Compressed(formats[rows.start : rows.stop], shape[1], dtype, homes.weights)
            if formats
            else homes.weights.buffer(own, dtype)
        )
        self.slots = {
            slot: self.working if slot == MASTER and kind == dtype and not formats else homes.state.buffer(own, kind)
            for slot, kind in slots.items()
        }
        # The finished gradient's squared norm.
        self.square: Tensor | None = None
        self._sum: Tensor | None = None
        self._spilled: Buffer | None = None

    def value(self) -> Tensor:
        """All of the piece, in the compute type."""
        return self.shards.gather(self.working.read(), self.shape)

    def write(self, slot: str, tensor: Tensor, rows: slice = ALL) -> None:
        """Writing the master refreshes the working copy."""
        if slot in self.slots:
            self.slots[slot].write(tensor, rows)
        if slot == MASTER and self.slots.get(slot) is not self.working:
            self.working.write(tensor, rows)

    def collect(self, grad: Tensor) -> None:
        """The first gradient is kept as it comes, and sums are formed in fp32.

        A lookup's gradient is its rows alone. Those are added into a projection's, and never spread out themselves.
        """
        if self._sum is None:
            self._sum = grad
        elif self._sum.is_sparse and not grad.is_sparse:
            self._sum = grad.float().add_(self._sum)
        else:
            self._sum = self._sum.float().add_(grad)

    def spill(self) -> None:
        """Move the unfinished gradient off the device."""
        if self.homes.unfinished.remote and self._sum is not None and not self._sum.is_sparse:
            self._spilled, earlier = (
                self._spilled or self.homes.unfinished.buffer(self.shape, torch.float32),
                self._spilled,
            )
            self._spilled.write(self._sum if earlier is None else earlier.read().add_(self._sum))
            self._sum = None

    def settle(self, partners: Sequence[Group], replicas: Group) -> bool:
        """Finish the gradient, summed over the `partners` and `replicas`. Returns whether this rank had any."""
        if self._spilled is not None:
            self.collect(self._spilled.read())
        grad, self._sum, self._spilled = self._sum, None, None
        touched = grad is not None
        if any(group.size > 1 for group in (*partners, replicas)):
            grad = (
                self.homes.grads.backend.empty(self.shape, torch.float32).zero_()
                if grad is None
                else grad.float().to_dense()
            )
            for group in partners:
                group.sum_(grad)
            grad = replicas.sum_(grad) if self.shards is ALONE else self.shards.own_sum(grad)
        if grad is not None:
            self._keep(grad)
        return touched

    def forget_grad(self) -> None:
        self.slots.pop(GRAD, None)
        self.square = self._sum = self._spilled = None

    def _keep(self, grad: Tensor) -> None:
        if grad.is_sparse and not (self.homes.grads.remote or MASK in self.slots):
            grad = grad.coalesce()
            self.slots[GRAD], self.square = _Rows(grad), squared_norm(grad.values())
            return
        grad = grad.to_dense()
        if MASK in self.slots:
            grad.mul_(self.slots[MASK].read())
        if GRAD in self.slots:
            grad.add_(self.slots[GRAD].read())
        self.slots[GRAD], self.square = self.homes.grads.put(grad), squared_norm(grad)


class _Rows(Buffer):
    """A table's gradient, of which only the rows that were looked up exist until they are read."""

    def __init__(self, grad: Tensor) -> None:
        super().__init__(grad.shape, grad.dtype)
        self.write(grad)

    def read(self, rows: slice = ALL) -> Tensor:
        start, stop, _ = rows.indices(self.shape[0])
        inside = (start <= self._ids) & (self._ids < stop)
        dense = self._values.new_zeros(stop - start, *self.shape[1:])
        return dense.index_copy_(0, self._ids[inside] - start, self._values[inside])

    def write(self, tensor: Tensor, rows: slice = ALL) -> None:
        self._ids, self._values = tensor.indices()[0], tensor.values()
