"""A model at work: gradients, updates and evaluation, with the same results under every `execution`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from zoo.config.execution import Execution
from zoo.errors import ZooError
from zoo.execution import update
from zoo.execution.gradient import Gradient
from zoo.execution.piece import MASTER, Piece
from zoo.execution.placement import Placement
from zoo.execution.ranks import ALONE
from zoo.execution.snapshot import Snapshot
from zoo.execution.walk import Errand, Flight, Walk, visit
from zoo.execution.weights import Weight
from zoo.nn import Batch, Optimizer, Outcome, Packed, Task, Update, squared_norm
from zoo.nn.packed import send

# How many micro-batches a replica evaluates at a time, if it gains by having several.
_EVALUATED_TOGETHER = 16


@dataclass(frozen=True)
class Evaluated:
    """An `Outcome` on the host."""

    losses: dict[str, float]
    rows: list[np.ndarray]


class Executor:
    """Every rank makes the same calls with the same arguments, and gets the same results."""

    def __init__(
        self, walk: Walk, placement: Placement, snapshot: Snapshot, task: Task, execution: Execution, width: int
    ) -> None:
        self.placement, self.snapshot, self.weights = placement, snapshot, placement.weights
        self._walk, self._task, self._execution, self._width = walk, task, execution, width
        self._model, self._ranks, self._backend = walk.model, walk.ranks, walk.runtime.backend
        self._trained = {name: weight for name, weight in self.weights.items() if weight.trains}
        self._resident = not any(piece.homes.weights.remote for w in self.weights.values() for piece in w.pieces)
        # The parameters that have a gradient in this step, on any rank.
        self._due: list[str] = []

    @property
    def appetite(self) -> int:
        """How many micro-batches `evaluate` should get at a time."""
        return self._ranks.data.size * (1 if self._execution.name == "default" else _EVALUATED_TOGETHER)

    def backward(self, batches: Sequence[Batch], step: int, scale: float = 1) -> Gradient:
        """Find one step's gradient, times `scale`."""
        self.discard()
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(batch.counts)
        means = {term: torch.zeros((), device=self._backend.device) for term in counts}

        def descend(losses: Mapping[str, Tensor], *, counted: bool) -> None:
            shares = {term: loss / counts[term] for term, loss in losses.items() if counts[term]}
            if (total := torch.stack(list(shares.values())).sum()).requires_grad:
                (total * scale).backward()
            for term, share in shares.items() if counted else ():
                means[term] += share.detach()

        def head(flight: Flight, hidden: Tensor) -> None:
            outcome = self._outcome(flight, hidden)
            if rows:
                torch.autograd.backward(outcome.rows, rows[flight.number].grad)
            elif isinstance(outcome.rows, Tensor) and self._task.couples_rows:
                descend(self._task.joint_losses(outcome.rows), counted=self._ranks.tensor.rank == 0)
            else:
                descend(outcome.losses, counted=self._ranks.tensor.rank == 0)

        rows: list[Tensor] = []
        if self._task.couples_rows and len(batches) > 1:
            # The loss needs every micro-batch's rows at once, so each is run twice, with the same dropout masks.
            found = (torch.from_numpy(np.array(part.rows)) for part in self.evaluate(batches, step))
            rows += (part.to(self._backend.device).requires_grad_() for part in found)
            descend(self._task.joint_losses(torch.cat(rows)), counted=self._ranks.leads)
        self._run(batches, Errand(head, step, learns=True))
        return self._finish(means, scale)

    def update(
        self, optimizer: Optimizer, step: int, *, lr: float, weight_decay: float, grad_divisor: Tensor | float
    ) -> None:
        """Apply the gradient. `step` counts the updates, this one included."""
        divisor = torch.as_tensor(grad_divisor, dtype=torch.float32, device=self._backend.device)
        settings = Update((), (), divisor, (), step, lr, weight_decay, hidden=False)
        due = [self.weights[name] for name in self._due if self.weights[name].pieces]
        update.apply(optimizer, due, settings, self._backend.update_size)
        self.snapshot.updated.update(self._due)
        for readout in self._walk.phases[-1].readouts:
            if readout.weight.requires_grad or (readout.bias is not None and readout.bias.requires_grad):
                readout.forget()
        self.discard()

    def discard(self) -> None:
        """Let go of the gradient."""
        self._due = []
        for weight in self._trained.values():
            weight.touched = False
            for piece in weight.pieces:
                piece.forget_grad()

    def weight_norms(self) -> list[float]:
        """Of what trains in each stage."""
        squares = torch.zeros(len(self.placement.hosts), device=self._backend.device)
        for weight in self._trained.values():
            for piece in self._counted(weight):
                squares[weight.stages[0]] += squared_norm(piece.slots[MASTER].read())
        return self._ranks.world.sum_(squares).sqrt().tolist()

    def evaluate(self, batches: Sequence[Batch], step: int | None = None) -> list[Evaluated]:
        """Each micro-batch is run by one replica. With a `step`, it has that step's dropout."""
        found: dict[int, Evaluated] = {}

        def head(flight: Flight, hidden: Tensor) -> None:
            outcome = self._outcome(flight, hidden)
            if self._ranks.tensor.rank == 0:
                rows = (
                    outcome.rows.cpu().numpy()
                    if isinstance(outcome.rows, Tensor)
                    else [row.cpu().numpy() for row in outcome.rows]
                )
                found[flight.number] = Evaluated(
                    {term: float(loss) for term, loss in outcome.losses.items()}, list(rows)
                )

        self._run(batches, Errand(head, step))
        merged = {number: part for theirs in self._ranks.world.exchange(found) for number, part in theirs.items()}
        return [merged.get(number) or Evaluated({}, []) for number in range(len(batches))]

    def read_out(self, tokens: Packed) -> Tensor:
        """The readout's own output at the wanted tokens, with no task in between."""
        if self._ranks.pipeline.size > 1:
            raise ZooError("A pipeline cannot generate text. Use execution=default or execution=phased.")
        self._set_training(False)
        with torch.inference_mode(self._resident and self._ranks.world.size == 1), torch.no_grad():
            tokens = tokens.to(self._backend.device)
            x = tokens.ids
            for phase in visit(self._walk.phases):
                x = self._model.run_stage(phase.index, x, tokens)
                x = self._model.readout(x) if phase.layer.phase_config.fwd_only else x
            return x

    def _outcome(self, flight: Flight, hidden: Tensor) -> Outcome:
        return self._task.forward(self._model.readout, hidden, flight.batch)

    def _set_training(self, training: bool) -> None:
        if self._model.training != training:
            self._model.train(training)

    def _run(self, batches: Sequence[Batch], errand: Errand) -> None:
        self._set_training(errand.step is not None)
        for stores in (self.placement.device, self.placement.remote):
            stores[1].rewind()
        replicas = self._ranks.data
        numbers = [number for number, batch in enumerate(batches) if any(batch.counts.values())]
        own = [Flight(n, batches[n].to(self._backend.device)) for n in numbers[replicas.rank :: replicas.size]]
        if self._execution.name == "pipeline":
            from zoo.execution import pipeline

            if own:
                pipeline.run(self._walk, own, errand, self._width)
            return
        # A replica that has run out of micro-batches still takes part in gathering and summing.
        rounds = range(-(-len(numbers) // replicas.size))
        for group in [own] if self._execution.name == "phased" else (own[n : n + 1] for n in rounds):
            self._walk.forward(group, errand)
            if errand.learns:
                self._walk.backward(group, errand)

    def _finish(self, means: Mapping[str, Tensor], scale: float) -> Gradient:
        """Settle what is left, and pool the ranks' figures in one exchange."""
        weights, zero = list(self._trained.values()), torch.zeros((), device=self._backend.device)
        for weight in weights:
            if not weight.settles_early:
                weight.settle(self._ranks.data)
        squares = [sum((p.square for p in self._counted(weight) if p.square is not None), zero) for weight in weights]
        touched: list[float] = [weight.touched for weight in weights]
        figures = torch.stack([*squares, *means.values()])
        if self._ranks.world.size > 1:
            pooled = self._ranks.world.sum_(torch.cat([send(torch.tensor(touched), zero.device), figures]))
            touched, figures = pooled[: len(weights)].tolist(), pooled[len(weights) :]
        self._due = [name for name, count in zip(self._trained, touched, strict=True) if count]
        return Gradient(
            figures, [weight.stages[0] for weight in weights], len(self.placement.hosts), list(means), scale
        )

    def _counted(self, weight: Weight) -> Iterable[Piece]:
        """This rank's pieces, less those of which a lower rank has a copy."""
        ranks = self._ranks
        if self.placement.hosts[weight.stages[0]] != ranks.pipeline.rank or (ranks.tensor.rank and not weight.split):
            return ()
        return (piece for piece in weight.pieces if piece.shards is not ALONE or not ranks.data.rank)
