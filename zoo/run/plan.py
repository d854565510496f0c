"""Whether a training run fits, the micro-batch with which it does, and what to change if it does not."""

import logging
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import psutil

from zoo.config.run import RunConfig
from zoo.data import Dataset
from zoo.errors import ZooError
from zoo.execution.table import IO, LayerConf
from zoo.registry import Registry
from zoo.run.footprint import Footprint, footprint
from zoo.run.job import Job, nearest_folder, scratch_folder
from zoo.run.prepare import prepare

log = logging.getLogger(__name__)

_FEWEST_TOKENS = 256
# From the fastest to the smallest.
_REMEDIES: list[dict[str, Any]] = [
    {"recompute": True},
    {"name": "phased", "stages": 1},
    {"name": "phased", "stages": 1, "store": "disk"},
    {"name": "phased", "stages": 1, "store": "disk", "vocab_steps": 16},
]


def fit(job: Job, examples: Dataset, asked: RunConfig) -> Footprint:
    """Halve the job's micro-batches until they fit, unless the config that was `asked` for sets their size."""
    found, tokens = footprint(job, examples), job.config.execution.micro_batch_tokens or 0
    if asked.execution.micro_batch_size or asked.execution.micro_batch_tokens:
        return found
    fewest = max(_FEWEST_TOKENS, int(examples.lengths.min()))  # A row is never divided.
    while (tokens := tokens // 2) >= fewest and any(job.ranks.world.exchange(found.peak > _room(job))):
        job.config = replace(job.config, execution=replace(job.config.execution, micro_batch_tokens=tokens))
        found = footprint(job, examples)
    return found


def check(job: Job, examples: Dataset, asked: RunConfig) -> None:
    """Before a run. Memory is only estimated and may be swapped, so a lack of it does not stop the run."""
    found = fit(job, examples, asked)
    if problem := _disk_problem(job, found):
        raise ZooError(problem)
    if problem := _memory_problem(job, found):
        log.warning(f"{problem} `zoo plan` with the same settings says what to change.")


def describe(config: RunConfig, registry: Registry) -> Iterator[str]:
    job, found = _planned(config, registry)
    execution, weights = job.config.execution, job.placement.weights.values()
    total, trained = (sum(prod(w.shape) for w in weights if w.trains or everything) for everything in (True, False))
    ranks = f", on each of {execution.ranks} ranks" if execution.ranks > 1 else ""
    yield f"Parameters     {total:,} ({trained:,} trained)"
    yield f"Execution      {execution.name}, in {job.config.precision.name} on {job.config.backend.name}{ranks}"
    yield f"Micro-batches  up to {found.passes} a step, of up to {found.tokens:,} tokens"
    yield from _section("Peak memory", found.device, _room(job))
    yield from _section("Host memory", found.host, psutil.virtual_memory().available) if found.host else ()
    yield from _section("Disk", {"scratch": found.scratch, **_saved(job)}, _free_disk(Path(config.out)))
    yield ""
    for layer in job.placement.table:
        yield from _phase(layer)
    yield ""
    if problem := _disk_problem(job, found):
        yield problem
    if memory := _memory_problem(job, found):
        yield f"{memory} {_remedy(config, registry)}"
    elif not problem:
        yield "The run fits."


def _planned(config: RunConfig, registry: Registry) -> tuple[Job, Footprint]:
    job = prepare(config, registry, trains=True, planning=True)
    examples = job.inputs.dataset("train")
    assert examples is not None
    return job, fit(job, examples, config)


def _remedy(config: RunConfig, registry: Registry) -> str:
    for changes in _REMEDIES:
        execution = replace(config.execution, micro_batch_size=None, micro_batch_tokens=None, **changes)
        job, found = _planned(replace(config, execution=execution), registry)
        if not _memory_problem(job, found):
            keys = [f"execution.{key}={str(value).lower()}" for key, value in changes.items() if key != "stages"]
            unset = " and no micro-batch size" if config.execution.micro_batch_size else ""
            return f"With {' '.join(keys).replace('execution.name', 'execution')}{unset} it needs {_size(found.peak)}."
    return "One stage alone is too large. Lower data.max_length, or split the stages with execution.tensor_parallel."


def _room(job: Job) -> int:
    backend = job.runtime.backend
    sharers = job.config.execution.ranks if backend.shares_host_memory else 1
    return backend.free_memory() // sharers + backend.peak_memory()


def _memory_problem(job: Job, found: Footprint) -> str | None:
    host = psutil.virtual_memory().available // job.config.execution.ranks
    for what, needed, room in (("memory", found.peak, _room(job)), ("host memory", sum(found.host.values()), host)):
        if needed > room:
            return f"The run needs about {_size(needed)} of {what}, and {_size(room)} is free."
    return None


def _saved(job: Job) -> dict[str, int]:
    weights = job.placement.weights.values()
    state = sum(4 * prod(weight.shape) * (1 + len(weight.state_keys)) for weight in weights if weight.trains)
    return {"model": sum(4 * prod(weight.shape) for weight in weights), "each checkpoint": state}


def _disk_problem(job: Job, found: Footprint) -> str | None:
    """Checkpoints are left out, since a short run writes none."""
    out, scratch = nearest_folder(Path(job.config.out)), scratch_folder(job.config)
    if not scratch.is_dir():
        return f"execution.store_dir={scratch} is not a folder. Create it."
    needs = {scratch.stat().st_dev: (scratch, found.scratch * job.config.execution.ranks)}
    needs[out.stat().st_dev] = out, needs.get(out.stat().st_dev, (out, 0))[1] + _saved(job)["model"]
    for folder, needed in needs.values():
        if needed > (free := _free_disk(folder)):
            remedy = "Free some space, or choose another out= or execution.store_dir."
            return f"The run needs {_size(needed)} on the disk of {folder}, and {_size(free)} is free. {remedy}"
    return None


def _free_disk(path: Path) -> int:
    return shutil.disk_usage(nearest_folder(path)).free


def _size(count: int) -> str:
    return f"{count / 1e9:,.2f} GB" if count >= 1e8 else f"{count / 1e6:.1f} MB"


def _section(title: str, parts: Mapping[str, int], free: int) -> Iterator[str]:
    yield f"{title:<15}{_size(sum(parts.values()))}, of {_size(free)} free"
    yield from (f"  {name:<29}{_size(count):>12}" for name, count in parts.items() if count)


def _phase(layer: LayerConf) -> Iterator[str]:
    def wired(io: IO) -> str:
        row = f"n+{io.row_offset}".removesuffix("+0") if layer.phase_config.rows > 1 else io.row_offset
        return {"buffer": f"{io.name}[{row}]", "stream": f"stream {io.name}", "seed": "seed"}[io.type]

    yield layer.name
    for key, value in (vars(layer.graph_config) | vars(layer.phase_config)).items():
        parts = (
            map(wired, value.values()) if isinstance(value, Mapping) else value if isinstance(value, tuple) else None
        )
        if text := str(value).lower() if parts is None else ", ".join(parts):
            yield f"  {key:<21}{text}"
