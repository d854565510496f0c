"""The optimizer's pass over the weights, a few at a time, wherever they live."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod

import torch
from torch import Tensor

from zoo.execution.piece import GRAD, MASK, MASTER, Piece
from zoo.execution.store import ALL, ahead
from zoo.execution.weights import Weight, joined
from zoo.nn import Optimizer, Update


def state_slot(key: str) -> str:
    return f"state.{key}"


def lay_out_state(weight: Weight, optimizer: Optimizer) -> None:
    """Find out which tensors the optimizer will keep for this weight."""
    # Where a single value tells as much, it spares the second that torch takes to load its rules for the meta device.
    one = torch.empty((1,) * len(weight.shape))
    parts = (
        [one] * len(weight.sizes)
        if optimizer.elementwise
        else torch.empty(weight.shape, device="meta").split(weight.sizes)
    )
    shapes = [
        {key: tuple(value.shape) for key, value in optimizer.initial_state(part, weight.hidden).items()}
        for part in parts
    ]
    weight.state_keys = [key for key in shapes[0] if all(s[key] == p.shape for s, p in zip(shapes, parts, strict=True))]
    weight.extra_shapes = [
        {key: shape for key, shape in part.items() if key not in weight.state_keys} for part in shapes
    ]


@dataclass(frozen=True)
class _Span:
    """Some rows of one piece of a weight or, without a piece, the whole weight."""

    weight: Weight
    size: int
    piece: Piece | None = None
    rows: slice | None = None

    @property
    def slots(self) -> list[str]:
        fresh = self.weight.extras is None
        return [slot for slot in self.weight.pieces[0].slots if not fresh or slot in (MASTER, GRAD, MASK)]

    def read(self, slot: str) -> Tensor:
        return self.piece.slots[slot].read(self.rows or ALL) if self.piece else self.weight.read(slot)

    def write(self, slot: str, tensor: Tensor) -> None:
        if self.piece:
            self.piece.write(slot, tensor, self.rows or ALL)
        else:
            self.weight.write(slot, tensor)

    def parts(self, tensor: Tensor) -> Sequence[Tensor]:
        return [tensor] if self.piece else tensor.split(self.weight.sizes)


@torch.no_grad()
def apply(optimizer: Optimizer, weights: Sequence[Weight], settings: Update, size: int) -> None:
    """Update about `size` values at a time, so that they are widened, changed and rounded while in the cache.

    `settings` holds all of an `Update` but its tensors.
    """
    extras: dict[Weight, list[dict[str, Tensor]]] = {}
    groups = _groups((span for weight in weights for span in _spans(weight, optimizer, size)), size)
    for group in ahead(groups, _prefetch):
        held = [{slot: span.read(slot) for slot in span.slots} for span in group]
        states = [_states(span, tensors, optimizer) for span, tensors in zip(group, held, strict=True)]
        before = [tensors[MASTER].clone() if MASK in tensors else None for tensors in held]
        masters, grads = (
            [
                part
                for span, tensors in zip(group, held, strict=True)
                for part in span.parts(tensors[slot].float().contiguous())
            ]
            for slot in (MASTER, GRAD)
        )
        kind = group[0].weight
        update = replace(settings, weights=masters, grads=grads, states=[state for own in states for state in own])
        optimizer.apply(replace(update, weight_decay=settings.weight_decay * kind.decays, hidden=kind.hidden))
        for span, tensors, own, old in zip(group, held, states, before, strict=True):
            span.write(MASTER, tensors[MASTER] if old is None else torch.where(tensors[MASK], tensors[MASTER], old))
            for key in span.weight.state_keys:
                span.write(state_slot(key), joined([state.pop(key) for state in own]))
            extras[span.weight] = [{} for _ in span.weight.sizes] if span.piece else own
    for weight, own in extras.items():
        weight.extras = own


def _prefetch(spans: Sequence[_Span]) -> None:
    for span in spans:
        for piece in [span.piece] if span.piece else span.weight.pieces:
            for slot in span.slots:
                piece.slots[slot].prefetch(span.rows or ALL)


def _states(span: _Span, tensors: dict[str, Tensor], optimizer: Optimizer) -> list[dict[str, Tensor]]:
    weight = span.weight
    if weight.extras is None:
        return [optimizer.initial_state(part, weight.hidden) for part in span.parts(tensors[MASTER])]
    states = [{}] if span.piece else [dict(extras) for extras in weight.extras]
    for key in weight.state_keys:
        for state, part in zip(states, span.parts(tensors[state_slot(key)]), strict=True):
            state[key] = part
    return states


def _spans(weight: Weight, optimizer: Optimizer, size: int) -> Iterator[_Span]:
    if not optimizer.elementwise or any(weight.extra_shapes):
        yield _Span(weight, prod(weight.shape))
        return
    for piece in weight.pieces:
        rows, width = piece.working.shape[0], prod(piece.shape[1:])
        step = -(-rows // -(-rows * width // size))
        for start in range(0, rows, step):
            yield _Span(weight, min(step, rows - start) * width, piece, slice(start, start + step))


def _groups(spans: Iterable[_Span], size: int) -> Iterator[list[_Span]]:
    """Of spans that the optimizer treats alike."""
    waiting: dict[tuple[bool, bool], tuple[list[_Span], int]] = {}
    for span in spans:
        kind = span.weight.decays, span.weight.hidden
        group, total = waiting.pop(kind, ([], 0))
        group.append(span)
        if 2 * (total + span.size) >= size:
            yield group
        else:
            waiting[kind] = group, total + span.size
    yield from (group for group, _ in waiting.values())
