"""Which rank holds what, and where: the phase table applied to a model. No tensor is made or read here."""

from collections import defaultdict
from math import prod
from pathlib import Path

import numpy as np
import torch
from torch import nn

from zoo.adapt.filters import Filters
from zoo.checkpoint import KeyTable
from zoo.config.execution import Execution
from zoo.errors import ZooError
from zoo.execution.piece import MASK, MASTER, Homes, Piece
from zoo.execution.ranks import ALONE, Group, Ranks
from zoo.execution.runtime import Runtime
from zoo.execution.sliced import SlicedTable
from zoo.execution.store import DiskStore, Lane, MemoryStore, Store
from zoo.execution.table import derive, matches
from zoo.execution.tensor_parallel import divide
from zoo.execution.update import lay_out_state, state_slot
from zoo.execution.walk import Phase
from zoo.execution.weights import Split, Weight
from zoo.nn import Embedding, Model, Optimizer, VocabularyReadout


class Placement:
    """Without an optimizer nothing trains. `scratch` is the folder for `store=disk`."""

    def __init__(
        self,
        model: Model,
        keys: KeyTable,
        filters: Filters,
        vocab_size: int,
        execution: Execution,
        runtime: Runtime,
        ranks: Ranks,
        optimizer: Optimizer | None,
        scratch: Path,
    ) -> None:
        self._execution, self._ranks, self._optimizer = execution, ranks, optimizer
        backend, lane = runtime.backend, Lane(execution.overlap)
        # Of each pair, the first is for the whole run and the second for a step.
        self.device = Store(backend), Store(backend)
        self.remote = tuple(
            DiskStore(backend, lane, scratch) if execution.store == "disk" else MemoryStore(backend, lane)
            for _ in range(2)
        )

        modules: list[list[nn.Module]] = [[stage] for stage in model.stages]
        modules.append([model.norm, model.readout])
        names = {parameter: name for name, parameter in model.named_parameters()}
        used = [list(dict.fromkeys(names[p] for module in stage for p in module.parameters())) for stage in modules]
        trainable = {name for parameter, name in names.items() if optimizer and parameter.requires_grad}
        self.table = derive([{name: keys.find(name)[1] for name in stage} for stage in used], trainable, execution)
        self._entries = [(layer, row) for layer in self.table for row in range(layer.phase_config.rows)]
        # The rank of the pipeline that runs each stage.
        self.hosts = _hosts(len(model.blocks), ranks.pipeline)

        self.weights: dict[str, Weight] = {}
        for parameter, name in names.items():
            stages, (key, stored) = [index for index, stage in enumerate(used) if name in stage], keys.find(name)
            trains = name in trainable and matches(stored[0], self._entries[stages[0]][0].graph_config.accumulate)
            hidden = 0 < stages[0] < len(model.stages) and parameter.ndim > 1
            formats, masked = list(map(filters.formats.get, stored)), [trains and s in filters.masked for s in stored]
            self.weights[name] = Weight(
                parameter,
                tuple(parameter.shape),
                stored,
                key.sizes(len(parameter)),
                stages,
                trains,
                hidden,
                formats,
                masked,
            )
        if optimizer and not any(weight.trains for weight in self.weights.values()):
            raise ZooError("Every weight is frozen. Leave something to train in execution.layers.")

        compressed = {weight.parameter for weight in self.weights.values() if any(weight.formats)}
        lowered, division = runtime.equip(model), divide(model, ranks.tensor, runtime.seed, compressed)
        tables, slices = _word_tables(model, vocab_size), execution.vocab_steps * ranks.tensor.size > 1
        for weight in self.weights.values():
            parameter = weight.parameter
            weight.sliced, weight.split = slices and parameter in tables, division.splits.get(parameter)
            # Inference keeps a table that is only looked up as it is, since rounding it would gain no speed.
            gains = runtime.dtype != torch.float32 and (optimizer or len(model.stages) in weight.stages)
            if gains and not (weight.trains or parameter in compressed):
                weight.centred_in = tables.get(parameter, ())
            weight.partners = [ranks.tensor] if parameter in division.partial else []
            self._place(weight, runtime.dtype if parameter in lowered or weight.centred_in else torch.float32)
            for layer in tables.get(parameter, ()) if weight.pieces else ():
                layer.sliced = SlicedTable(weight) if weight.sliced else None
                if isinstance(layer, VocabularyReadout) and weight.visits:
                    layer.on_lowered = weight.release
        self.phases = [
            Phase(index, *self._entries[index], modules[index], [self.weights[name] for name in used[index]])
            for index, host in enumerate(self.hosts)
            if host == ranks.pipeline.rank
        ]

    def _place(self, weight: Weight, dtype: torch.dtype) -> None:
        execution, ranks = self._execution, self._ranks
        slots = {}
        if weight.trains and self._optimizer:
            lay_out_state(weight, self._optimizer)
            slots = dict.fromkeys([MASTER, *map(state_slot, weight.state_keys)], torch.float32)
            slots |= {MASK: torch.bool} if any(weight.masked) else {}
        hosts = {self.hosts[stage] for stage in weight.stages}
        if len(hosts) > 1:
            if hosts != {0, ranks.pipeline.size - 1}:
                raise ZooError(
                    f"{weight.stored[0]} is shared by blocks, so it cannot be pipelined. Use execution=phased."
                )
            weight.partners.append(ranks.ends)
        if ranks.pipeline.rank not in hosts:
            return
        shape = list(weight.shape)
        if weight.sliced and ranks.tensor.size > 1:
            weight.split = Split(ranks.tensor, 0, ranks.tensor.own(torch.arange(shape[0])))
        if weight.split is not None:
            shape[weight.split.axis] = len(weight.split.indices)
        if weight.sliced and execution.vocab_steps > shape[0]:
            raise ZooError(f"execution.vocab_steps is more than the table's {shape[0]} rows. Lower it.")
        # A sliced table is fetched for each micro-batch, and replicas differ in how many of those they have.
        wanted = execution.shard and not weight.sliced and prod(shape) >= execution.shard_threshold
        shards = ranks.data if wanted and Group(ranks.data.size, ranks.data.size - 1).share(shape[0]) else ALONE
        slices = np.array_split(range(shape[0]), execution.vocab_steps) if weight.sliced else [range(shape[0])]
        homes, formats = self._homes(weight), weight.row_formats()
        weight.pieces = [
            Piece((len(rows), *shape[1:]), dtype, slots, homes, shards, formats[rows[0] : rows[-1] + 1])
            for rows in slices
        ]

    def _homes(self, weight: Weight) -> Homes:
        def store(remote: bool, *, lasting: bool) -> Store:
            return (self.remote if remote else self.device)[not lasting]

        graphs = [self._entries[stage][0].graph_config for stage in weight.stages]
        unfinished = store(graphs[-1].remote_buffer_bwd, lasting=False)
        return Homes(
            store(graphs[0].remote_buffer_fwd, lasting=True),
            unfinished if weight.sliced else store(graphs[0].remote_buffer_bwd, lasting=False),
            store(graphs[0].remote_buffer_optim, lasting=True),
            unfinished,
        )


def _hosts(blocks: int, pipeline: Group) -> list[int]:
    if pipeline.size > max(1, blocks):
        raise ZooError(f"execution.stages={pipeline.size} is more than the model's {blocks} blocks. Lower it.")
    return [0, *(block * pipeline.size // blocks for block in range(blocks)), pipeline.size - 1]


def _word_tables(model: Model, vocab_size: int) -> dict[nn.Parameter, list[Embedding | VocabularyReadout]]:
    """Those that only zoo's own lookup and projection use, with these layers."""
    tables = defaultdict(list)
    others: set[nn.Parameter] = set()
    for module in model.modules():
        if isinstance(module, Embedding | VocabularyReadout) and len(module.weight) == vocab_size:
            tables[module.weight].append(module)
        else:
            others.update(module.parameters(recurse=False))
    return {table: layers for table, layers in tables.items() if table not in others}
