"""Weights and optimizer state as whole, lazy tensors. They look the same however the run was executed."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from zoo.adapt.filters import outliers
from zoo.checkpoint import LazyTensor
from zoo.execution.compressed import quantised
from zoo.execution.fill import FirstValues
from zoo.execution.piece import MASK, MASTER
from zoo.execution.placement import Placement
from zoo.execution.ranks import Ranks
from zoo.execution.update import state_slot
from zoo.execution.weights import Weight
from zoo.nn import Backend

# A parameter's name, a slot or a key of the optimizer's smaller state, and for the latter the stored tensor's number.
_Request = tuple[str, str, int | None]


class Snapshot:
    """With several ranks, the tensors can be read only by the leader, and only inside `export`."""

    def __init__(self, placement: Placement, first: FirstValues, backend: Backend, ranks: Ranks) -> None:
        self._placement, self._weights, self._first = placement, placement.weights, first
        self._backend, self._ranks = backend, ranks
        # The parameters that the optimizer has state for, on any rank.
        self.updated: set[str] = set()

    def export(self, write: Callable[[], object]) -> None:
        """Every rank calls this. The leader runs `write`, and the others hand it their parts of what it reads."""
        if self._ranks.leads:
            write()
            self._ranks.world.exchange(None)
        else:
            while request := self._ranks.world.exchange(None)[0]:
                self._gather(request)

    def parameters(self) -> dict[str, LazyTensor]:
        """In fp32, by parameter name. A frozen one is read again from where it came, and a compressed one rounded."""
        return {name: self._parameter(name, weight) for name, weight in self._weights.items()}

    def state(self) -> dict[str, LazyTensor]:
        """All that training has changed, as `<stored name>:<slot>`. Matrices are [out, in] in every family."""
        tensors: dict[str, LazyTensor] = {}
        for name, weight in self._weights.items():
            slots = [MASTER] if weight.trains else []
            if name in self.updated:
                slots += map(state_slot, weight.state_keys)
                for part, (stored, shapes) in enumerate(zip(weight.stored, weight.extra_shapes, strict=True)):
                    tensors |= {
                        f"{stored}:{state_slot(key)}": self._lazy(shape, (name, key, part))
                        for key, shape in shapes.items()
                    }
            for slot in slots:
                parts = self._lazy(weight.shape, (name, slot, None)).split(weight.sizes)
                tensors.update(zip((f"{stored}:{slot}" for stored in weight.stored), parts, strict=True))
        return tensors

    def fill(self, state: Mapping[str, LazyTensor]) -> None:
        """Give every weight its value, one at a time: from a `state` if that has any, otherwise its first."""
        for name, weight in self._weights.items():
            keys = [*weight.state_keys, *(weight.extra_shapes[0] if weight.trains else ())]
            if keys and f"{weight.stored[0]}:{state_slot(keys[0])}" in state:
                self.updated.add(name)
            if weight.pieces:
                if any(weight.masked):
                    weight.upload(MASK, _mask(self._first(name), weight))
                weight.upload(MASTER, _stored(state, weight, MASTER) if state and weight.trains else self._first(name))
                if name in self.updated:
                    self._fill_state(weight, state)
                weight.attach(self._backend.device)

    def _fill_state(self, weight: Weight, state: Mapping[str, LazyTensor]) -> None:
        for slot in map(state_slot, weight.state_keys):
            weight.upload(slot, _stored(state, weight, slot))
        weight.extras = [
            {key: self._backend.to_device(torch.tensor(state[f"{stored}:{state_slot(key)}"].read())) for key in shapes}
            for stored, shapes in zip(weight.stored, weight.extra_shapes, strict=True)
        ]

    def _parameter(self, name: str, weight: Weight) -> LazyTensor:
        if weight.trains:
            exact = self._lazy(weight.shape, (name, MASTER, None))
        else:
            exact = LazyTensor(weight.shape, np.dtype(np.float32), lambda: self._first(name).numpy())
        if not any(weight.formats):
            return exact
        return replace(exact, read=lambda: quantised(exact.read(), weight.sizes, weight.formats))

    def _lazy(self, shape: tuple[int, ...], request: _Request) -> LazyTensor:
        def read() -> np.ndarray:
            self._ranks.world.exchange(request)
            return self._backend.to_host(self._gather(request)).numpy()

        return LazyTensor(shape, np.dtype(np.float32), read)

    def _gather(self, request: _Request) -> Tensor:
        name, slot, part = request
        weight = self._weights[name]
        if not weight.pieces:
            value = self._backend.empty(
                weight.shape if part is None else weight.extra_shapes[part][slot], torch.float32
            )
        elif part is None:
            value = weight.read(slot)
        else:
            assert weight.extras is not None
            value = weight.extras[part][slot]
        return self._ranks.pipeline.broadcast_(value.contiguous(), self._placement.hosts[weight.stages[0]])


def _mask(first: Tensor, weight: Weight) -> Tensor:
    """It follows from the first values, so a resumed run has the same."""
    parts = zip(first.split(weight.sizes), weight.masked, strict=True)
    return torch.cat([outliers(part) if masked else torch.ones_like(part, dtype=torch.bool) for part, masked in parts])


def _stored(state: Mapping[str, LazyTensor], weight: Weight, slot: str) -> Tensor:
    whole = LazyTensor.join([state[f"{stored}:{slot}"] for stored in weight.stored])
    return torch.from_numpy(np.require(whole.read(), np.float32, ["W", "C"]))
