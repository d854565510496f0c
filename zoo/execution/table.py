"""The phase table: what each stage trains, what it keeps off the device, and what feeds it.

The records are those of Graphcore's phased execution. `placement.py` and `walk.py` do what the table says.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import groupby
from typing import Literal

from zoo.config.execution import Execution, Layer
from zoo.errors import ZooError, listed, suggest

# A stage's parameters, each with the names that it is stored under.
Names = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class IO:
    """A `stream` comes with the micro-batch. Instance n of a layer uses row `n + row_offset` of a `buffer`."""

    type: Literal["stream", "buffer", "seed"]
    name: str
    row_offset: int = 0
    # Whether tensor-parallel ranks divide the buffer among them.
    rts: bool = False


@dataclass(frozen=True)
class GraphConf:
    # Globs over stored names: the parameters to train, and those borrowed from an earlier layer.
    accumulate: tuple[str, ...] = ()
    reuse: tuple[str, ...] = ()
    # The outputs that receive a gradient, and the inputs that need one. With none of the first there is no backward.
    grads_provided: tuple[str, ...] = ()
    grads_required: tuple[str, ...] = ()
    remote_buffer_fwd: bool = False
    remote_buffer_bwd: bool = False
    remote_buffer_optim: bool = False


@dataclass(frozen=True)
class PhaseConf:
    fwd_inputs: Mapping[str, IO]
    fwd_outputs: Mapping[str, IO]
    bwd_inputs: Mapping[str, IO] = field(default_factory=dict)
    bwd_outputs: Mapping[str, IO] = field(default_factory=dict)
    # How many stages in a row this entry stands for.
    rows: int = 1
    # Whether forward, loss and backward are one call.
    fwd_only: bool = False


@dataclass(frozen=True)
class LayerConf:
    name: str
    graph_config: GraphConf
    phase_config: PhaseConf


def matches(stored: str, globs: Collection[str]) -> bool:
    return any(fnmatchcase(stored, glob) for glob in globs)


def derive(stages: Sequence[Names], trainable: Collection[str], execution: Execution) -> list[LayerConf]:
    """`stages` are the embeddings, the blocks and the head. Neighbouring blocks that are alike share an entry."""
    names = ["embeddings", *(f"block{n}" for n in range(len(stages) - 2)), "head"]
    for name in execution.layers.keys() - {*names, "blocks"}:
        raise ZooError(f"execution.layers has no {name!r}. {suggest(name, ['blocks', 'head', *names])}")
    graphs: list[GraphConf] = []
    for index, name in enumerate(names):
        earlier = {parameter for stage in stages[:index] for parameter in stage}
        graphs.append(_graph(name, stages[index], earlier, trainable, graphs, execution))

    def buffer(name: str, row: int) -> IO:
        return IO("buffer", name, row, execution.shard_activations)

    seed, last = IO("seed", "seed"), len(stages) - 2
    first = PhaseConf({"x": IO("stream", "words"), "seed": seed}, {"y": buffer("x", 0)}, {"dy": buffer("dx", 0)})
    table, start = [LayerConf("embeddings", graphs[0], first)], 0
    for graph, alike in groupby(graphs[1:-1]):
        rows, x = len(list(alike)), buffer("x", start)
        forward = {"x": x, "seed": seed}, {"y": buffer("x", start + 1)}
        phase = PhaseConf(*forward, {"dy": buffer("dx", start + 1), "x": x}, {"dx": buffer("dx", start)}, rows)
        table.append(LayerConf(f"block{start}" + (f"-{start + rows - 1}" if rows > 1 else ""), graph, phase))
        start += rows
    streams = {name: IO("stream", name) for name in ("unpadded_length", "labels", "loss", "logits")}
    inputs = {"x": buffer("x", last), "unpadded_length": streams["unpadded_length"], "labels": streams["labels"]}
    outputs = {"loss": streams["loss"], "dx": buffer("dx", last), "logits": streams["logits"]}
    return [*table, LayerConf("head", graphs[-1], PhaseConf(inputs | {"seed": seed}, outputs, fwd_only=True))]


def _graph(
    name: str,
    stage: Names,
    earlier: Collection[str],
    trainable: Collection[str],
    below: list[GraphConf],
    execution: Execution,
) -> GraphConf:
    is_block, remote = name.startswith("block"), execution.name == "phased"
    layers = [execution.layers.get(key, Layer()) for key in (("blocks", name) if is_block else (name,))]
    changes = {key: value for layer in layers for key, value in vars(layer).items() if value is not None}
    own = {
        parameter: stored for parameter, stored in stage.items() if parameter not in earlier and parameter in trainable
    }
    if (globs := changes.pop("accumulate", None)) is not None and trainable:
        own = _chosen(own, globs, f"execution.layers.{name}.accumulate")

    def spelled(parameters: Collection[str]) -> tuple[str, ...]:
        stored = [stored for parameter in parameters for stored in stage[parameter]]
        return tuple(re.sub(r"\.\d+\.", ".*.", name, count=1) for name in stored) if is_block else tuple(stored)

    fed = any(graph.accumulate for graph in below)
    graph = GraphConf(
        accumulate=("*",) if is_block and len(own) == len(stage) else spelled(own),
        reuse=spelled([parameter for parameter in stage if parameter in earlier]),
        grads_provided=(("loss_output" if name == "head" else "*"),) if own or fed else (),
        grads_required=("x",) if fed else (),
        remote_buffer_fwd=remote,
        # The embeddings' gradient is the last to be finished and the first to be used.
        remote_buffer_bwd=remote and name != "embeddings",
        remote_buffer_optim=remote,
    )
    return replace(graph, **changes)


def _chosen(parameters: Names, globs: Sequence[str], key: str) -> dict[str, Sequence[str]]:
    everything = [name for stored in parameters.values() for name in stored]
    for glob in globs:
        if not any(fnmatchcase(name, glob) for name in everything):
            raise ZooError(f"{key}: {glob!r} matches nothing that can train there. Choose among {listed(everything)}.")
    chosen = {parameter: stored for parameter, stored in parameters.items() if any(matches(s, globs) for s in stored)}
    for stored in chosen.values():
        if not all(matches(name, globs) for name in stored):
            raise ZooError(f"{key}: {listed(stored)} are one matrix in memory. Name all of them, or none.")
    return chosen
