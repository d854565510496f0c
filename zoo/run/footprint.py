"""The memory and the disk that one rank of a training run will need, found without its weights."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from torch import Tensor

from zoo.data import Dataset, Example
from zoo.data.batching import Sampler
from zoo.execution.walk import Phase
from zoo.execution.weights import Weight
from zoo.nn import Linear, Products, VocabularyReadout
from zoo.nn.vocabulary import token_chunks
from zoo.run.job import Job

# Rows that are searched for the largest micro-batch, and the tokens of it that a block is tried on.
_ROWS, _PROBE_TOKENS = 3200, 512
# A block's backward pass needs this much more than it has kept, and an allocator loses this share between tensors.
_BACKWARD, _WASTE = 0.5, 0.15


@dataclass(frozen=True)
class Footprint:
    """Bytes by purpose, at the peak. `host` is empty where the device's memory is the host's."""

    device: dict[str, int]
    host: dict[str, int]
    scratch: int
    # The largest micro-batch, and how many a replica has in that step.
    tokens: int
    passes: int

    @property
    def peak(self) -> int:
        return sum(self.device.values())


def footprint(job: Job, examples: Dataset) -> Footprint:
    execution, placement, backend = job.config.execution, job.placement, job.runtime.backend
    rows, passes, step_tokens = _largest_micro_batch(job, examples)
    tokens, phased = sum(len(row.ids) for row in rows), execution.name == "phased"
    held = [weight for weight in placement.weights.values() if weight.pieces]
    blocks = [phase for phase in placement.phases if 0 < phase.index <= len(job.model.blocks)]

    block = int(_kept_by_block(job, blocks[0], rows) * tokens) if blocks else 0
    boundaries = 4 * job.architecture.hidden_size * (len(blocks) + 1)
    kept = block + (0 if phased else boundaries * tokens) if phased or execution.recompute else block * len(blocks)
    activations = int(kept * min(passes, execution.stages) + _BACKWARD * block)

    def gradients(weights: Iterable[Weight]) -> int:
        return sum(_gradient(job, weight, summed=passes > 1 or job.ranks.world.size > 1) for weight in weights)

    parked = [weight for weight in held if weight.pieces[0].homes.grads.remote]
    # A stage that is fetched has the next one's weights beside it, and its own gradient whole.
    visiting = [_visiting(phase) for phase in placement.phases]
    extras = [
        own + max(visiting[max(0, n - 1)], visiting[min(n + 1, len(visiting) - 1)]) + gradients(phase.visitors)
        for n, (phase, own) in enumerate(zip(placement.phases, visiting, strict=True))
    ]
    head = sum(_projection(job, readout, tokens) for readout in placement.phases[-1].readouts)
    staying = [w for w in held if w not in parked and not (phased and w.visits)]
    passing = {
        "gradients": gradients(staying) // (execution.data_parallel if execution.shard else 1),
        # In phased execution the head and the blocks take turns.
        "activations": max(activations + max(extras[:-1]), head + extras[-1])
        if phased
        else activations + head + max(extras),
    }
    device = {"program": backend.overhead(), "weights and optimizer state": placement.device[0].bytes, **passing}
    device["lost between tensors"] = int(_WASTE * sum(passing.values()))

    remote = placement.remote[0].bytes + gradients(parked)
    on_disk = execution.store == "disk"
    remote += boundaries * step_tokens * (1 + on_disk) if phased else 0
    host = {"store": remote} if remote and not on_disk else {}
    device, host = (device | host, {}) if backend.shares_host_memory else (device, host)
    return Footprint(device, host, remote if on_disk else 0, tokens, passes)


def _largest_micro_batch(job: Job, examples: Dataset) -> tuple[list[Example], int, int]:
    """Its rows, and the most micro-batches and tokens that a replica has in a step."""
    train, replicas = job.config.train, job.config.execution.data_parallel
    sampler = Sampler(len(examples), train.batch_size, job.config.seed, shuffle=train.shuffle)
    count = min(-(-_ROWS // train.batch_size), train.max_steps or sampler.steps_per_epoch)
    steps = [sampler.indices(n + 1) for n in range(count)]
    cuts = [[step[group] for group in job.cut(examples.lengths[step])] for step in steps]
    largest = max((group for cut in cuts for group in cut), key=lambda group: examples.lengths[group].sum())
    tokens = max(int(examples.lengths[step].sum()) for step in steps)
    return [examples[index] for index in largest], -(-max(map(len, cuts)) // replicas), tokens // replicas


def _kept_by_block(job: Job, phase: Phase, rows: Sequence[Example]) -> float:
    """Bytes a token that the block keeps for its backward pass. It really runs, but its products are left out."""
    [block], device = phase.modules, job.runtime.backend.device
    sample = rows[:: -(-sum(len(row.ids) for row in rows) // _PROBE_TOKENS)]
    tokens = job.task.batch(sample, np.random.default_rng(0)).tokens.to(device)
    weights = {weight.parameter: weight for weight in phase.weights}
    stand_ins = {name: weights[parameter].stand_in(device) for name, parameter in block.named_parameters()}
    sizes: dict[int, int] = {}

    def note(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with ExitStack() as stack, torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(note, lambda x: x):
        for layer in block.modules():
            if isinstance(layer, Linear):
                stack.callback(setattr, layer, "products", layer.products)
                layer.products = Products(lambda x, weight, bias: x.new_zeros(len(x), len(weight)))
        x = torch.zeros(len(tokens.ids), job.architecture.hidden_size, device=device, requires_grad=True)
        output = torch.func.functional_call(block, stand_ins, (x, tokens))
    return (sum(sizes.values()) + 2 * output.nbytes) / len(x)


def _gradient(job: Job, weight: Weight, *, summed: bool) -> int:
    """A table that is only looked up has a gradient of a few rows, and of a sliced one a slice is there at a time."""
    as_rows = job.runtime.sparse_tables and weight.stages == [0] and len(weight.shape) > 1 and not weight.visits
    if not weight.trains or as_rows:
        return 0
    return sum(prod(piece.shape) * (4 if summed else piece.working.dtype.itemsize) for piece in weight.pieces)


def _visiting(phase: Phase) -> int:
    pieces = [
        weight.pieces[0]
        for weight in phase.weights
        if weight.visits or (weight.sliced and weight.pieces[0].homes.weights.remote)
    ]
    return sum(prod(piece.shape) * piece.working.dtype.itemsize for piece in pieces)


def _projection(job: Job, readout: VocabularyReadout, tokens: int) -> int:
    """The table in the compute type, some logits, and the table's gradient from one micro-batch."""
    weight = next(weight for weight in job.placement.weights.values() if weight.parameter is readout.weight)
    piece, size = weight.pieces[0], job.runtime.dtype.itemsize
    (words, width), chunk = piece.shape, token_chunks(tokens, piece.shape[0])[0]
    # A weight that only visits is let go once it has that copy.
    lowered = (size - 4 * weight.visits) if piece.working.dtype.itemsize > size else 0
    return words * width * (lowered + 4 * weight.trains) + words * chunk.stop * (size + 8 * weight.sliced)
