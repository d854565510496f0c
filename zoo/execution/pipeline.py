"""A rank's run of stages, as a stage of torch's one-forward-one-backward schedule."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.nn import functional

from zoo.execution.distributed import MeshGroup
from zoo.execution.walk import Errand, Flight, Walk


def run(walk: Walk, flights: Sequence[Flight], errand: Errand, width: int) -> None:
    """The schedule needs one shape for all micro-batches, so tokens are padded while they travel, and only then."""
    group, device = walk.ranks.pipeline, walk.runtime.backend.device
    assert isinstance(group, MeshGroup)
    part = _Part(walk, flights, errand, (max(len(flight.batch.tokens.ids) for flight in flights), width))
    inputs, outputs = (
        torch.empty((1,) if end else part.shape, device="meta", requires_grad=errand.learns)
        for end in (part.first, part.last)
    )
    stage = PipelineStage(part, group.rank, group.size, device, (inputs,), (outputs,), group=group.mesh.get_group())
    count = max(len(flights), group.size)
    schedule = Schedule1F1B(
        stage, count, (lambda output, _: output.sum()) if errand.learns else None, scale_grads=False
    )
    start = [torch.zeros(count, device=device, requires_grad=errand.learns)] if part.first else []
    with torch.set_grad_enabled(errand.learns):
        schedule.step(*start, target=torch.zeros(count), return_outputs=False, index=torch.arange(count))


class _Part(nn.Module):
    def __init__(self, walk: Walk, flights: Sequence[Flight], errand: Errand, shape: tuple[int, int]) -> None:
        super().__init__()
        self.walk, self.flights, self.errand, self.shape = walk, flights, errand, shape
        self.first, self.last = walk.ranks.pipeline.rank == 0, walk.phases[-1].layer.phase_config.fwd_only

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        """The schedule wants a micro-batch for every rank at least. Those beyond the real ones are empty."""
        return _Through.apply(x, self, self.flights[int(index) : int(index) + 1])

    def padded(self, tensor: Tensor | None, like: Tensor, *, end: bool) -> Tensor:
        if end or tensor is None:
            return like.new_zeros((1,) if end else self.shape)
        return functional.pad(tensor.float(), (0, 0, 0, self.shape[0] - len(tensor)))


class _Through(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, part: _Part, flights: Sequence[Flight]) -> Tensor:
        ctx.part, ctx.flights = part, flights
        walk, (entry, *_), exit, y = part.walk, part.walk.phases, part.walk.phases[-1], None
        for flight in flights:
            if not part.first:
                walk.put(entry, flight, entry.layer.phase_config.fwd_inputs["x"], x[: len(flight.batch.tokens.ids)])
            walk.forward([flight], part.errand)
            y = None if part.last else walk.take(exit, flight, exit.layer.phase_config.fwd_outputs["y"])
        return part.padded(y, x, end=part.last)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, None, None]:
        part = ctx.part
        walk, (entry, *_), exit, dx = part.walk, part.walk.phases, part.walk.phases[-1], None
        for flight in ctx.flights:
            if not part.last:
                walk.put(exit, flight, exit.layer.phase_config.bwd_inputs["dy"], dy[: len(flight.batch.tokens.ids)])
            walk.backward([flight], part.errand)
            dx = None if part.first else walk.take(entry, flight, entry.layer.phase_config.bwd_outputs["dx"])
        return part.padded(dx, dy, end=part.first), None, None
