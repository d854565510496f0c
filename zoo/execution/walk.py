"""The one walk through the stages: each runs all the micro-batches of a group before the next one starts.

Default execution walks with one micro-batch at a time, and phased execution with all those of a step.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from zoo.execution.ranks import ALONE, Ranks
from zoo.execution.runtime import Runtime
from zoo.execution.store import Buffer, Store, ahead
from zoo.execution.table import IO, LayerConf
from zoo.execution.weights import Weight
from zoo.nn import Batch, Model, VocabularyReadout
from zoo.seeds import derive_seed


@dataclass(frozen=True)
class Phase:
    """A stage, as instance `row` of its entry in the table."""

    index: int
    layer: LayerConf
    row: int
    modules: Sequence[nn.Module]
    weights: Sequence[Weight]

    @cached_property
    def visitors(self) -> list[Weight]:
        return [weight for weight in self.weights if weight.visits]

    @cached_property
    def readouts(self) -> list[VocabularyReadout]:
        return [layer for module in self.modules for layer in module.modules() if isinstance(layer, VocabularyReadout)]

    def prefetch(self) -> None:
        for weight in self.visitors:
            weight.pieces[0].working.prefetch()

    def slot(self, io: IO) -> tuple[str, int]:
        return io.name, self.row + io.row_offset


def visit(phases: Sequence[Phase]) -> Iterator[Phase]:
    """Each phase with its weights on the device, and the next one's on their way."""
    for phase in ahead(phases, Phase.prefetch):
        for weight in phase.visitors:
            weight.load()
        yield phase
        for weight in phase.visitors:
            weight.release()
        for readout in phase.readouts if phase.visitors else ():
            readout.forget()


def send_back(y: Tensor, dy: Tensor) -> None:
    """`y.backward(dy)`, which would import sympy to compare the two shapes, and so cost a run most of a second."""
    with torch.enable_grad():
        _Source.apply(y, dy).backward()


class _Source(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, y: Tensor, dy: Tensor) -> Tensor:
        ctx.save_for_backward(dy)
        return y.new_zeros(())

    @staticmethod
    def backward(ctx: Any, _grad: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0], None


@dataclass
class Flight:
    """A micro-batch on its way. `number` is its place in the step, over all ranks."""

    number: int
    batch: Batch
    # By buffer and row: what is held, and the shape of the whole.
    slots: dict[tuple[str, int], tuple[Buffer, torch.Size]] = field(default_factory=dict)
    # By stage: its input and its output, where the graph between them is kept.
    graphs: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)


@dataclass(frozen=True)
class Errand:
    """What a walk is for."""

    # Takes the states that the task wants. If the walk `learns`, it also runs the backward pass from its loss.
    head: Callable[[Flight, Tensor], None]
    # The step, which fixes every dropout mask. None in evaluation.
    step: int | None = None
    learns: bool = False


@dataclass(frozen=True)
class Walk:
    model: Model
    # Those of this rank.
    phases: Sequence[Phase]
    runtime: Runtime
    ranks: Ranks
    # For the activations between stages.
    store: Store
    recompute: bool
    seed: int

    def forward(self, flights: Sequence[Flight], errand: Errand) -> None:
        for phase in visit(self.phases):
            conf, learns = phase.layer.phase_config, errand.learns and bool(phase.layer.graph_config.grads_provided)
            again = learns and self.recompute and not conf.fwd_only
            for flight in ahead(flights, partial(self._prefetch, phase, conf.fwd_inputs)):
                with torch.set_grad_enabled(learns and not again):
                    x, y = self._run(phase, flight, errand, keep=again)
                    if conf.fwd_only:
                        errand.head(flight, y)
                        self.put(phase, flight, conf.fwd_outputs["dx"], x.grad)
                        continue
                self.put(phase, flight, conf.fwd_outputs["y"], y)
                if learns and not again:
                    flight.graphs[phase.index] = x, y
            if learns and conf.fwd_only:
                self._clear(phase)

    def backward(self, flights: Sequence[Flight], errand: Errand) -> None:
        phases = [p for p in self.phases if p.layer.graph_config.grads_provided and not p.layer.phase_config.fwd_only]
        for phase in visit(phases[::-1]):
            conf = phase.layer.phase_config
            for flight in ahead(flights, partial(self._prefetch, phase, conf.bwd_inputs)):
                with torch.enable_grad():
                    x, y = (
                        self._run(phase, flight, errand, keep=False)
                        if self.recompute
                        else flight.graphs.pop(phase.index)
                    )
                dy = self.take(phase, flight, conf.bwd_inputs["dy"])
                if dy is not None and y.requires_grad:
                    send_back(y, dy)
                if "dx" in conf.bwd_outputs:
                    self.put(phase, flight, conf.bwd_outputs["dx"], x.grad)
            self._clear(phase)

    def put(self, phase: Phase, flight: Flight, io: IO, tensor: Tensor | None) -> None:
        if tensor is not None:
            own = (self.ranks.tensor if io.rts else ALONE).own(tensor.detach())
            flight.slots[phase.slot(io)] = self.store.put(own), tensor.shape

    def take(self, phase: Phase, flight: Flight, io: IO, *, keep: bool = False) -> Tensor | None:
        if io.type == "stream":
            return flight.batch.tokens.ids
        if phase.slot(io) not in flight.slots:
            return None
        buffer, shape = flight.slots[phase.slot(io)] if keep else flight.slots.pop(phase.slot(io))
        return (self.ranks.tensor if io.rts else ALONE).gather(buffer.read(), shape)

    def _prefetch(self, phase: Phase, inputs: Mapping[str, IO], flight: Flight) -> None:
        for slot in map(phase.slot, inputs.values()):
            if slot in flight.slots:
                flight.slots[slot][0].prefetch()

    def _run(self, phase: Phase, flight: Flight, errand: Errand, *, keep: bool) -> tuple[Tensor, Tensor]:
        """The stage's input and output. The head's output here is that of the final norm."""
        conf = phase.layer.phase_config
        x = self.take(phase, flight, conf.fwd_inputs["x"], keep=keep)
        assert x is not None
        if torch.is_grad_enabled() and phase.layer.graph_config.grads_required:
            x = x.detach().requires_grad_()
        if errand.step is not None and "seed" in conf.fwd_inputs:
            self.runtime.seed(derive_seed(self.seed, "dropout", errand.step, flight.number, phase.index))
        return x, self.model.run_stage(phase.index, x, flight.batch.tokens)

    def _clear(self, phase: Phase) -> None:
        """Take the stage's gradients off the device, if that is where they belong."""
        for weight in phase.weights:
            if weight.trains and weight.stages[0] < phase.index:
                for piece in weight.pieces:
                    piece.spill()
            elif weight.trains and weight.settles_early:
                weight.settle(self.ranks.data)
