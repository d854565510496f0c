"""Puts a job together, and checks it before any weights are read."""

import logging
import os
from dataclasses import replace
from pathlib import Path

import torch

from zoo.adapt.lora import Adaptation, adapt
from zoo.checkpoint import Checkpoint, LazyTensor, parse_json, read_companions, read_text
from zoo.checkpoint.manifest import Manifest
from zoo.checkpoint.match import match
from zoo.checkpoint.sources import locate, open_checkpoint
from zoo.config.adapt import each
from zoo.config.entries import BackendConfig
from zoo.config.execution import Execution
from zoo.config.model import ModelConfig
from zoo.config.record import Auto
from zoo.config.run import RunConfig
from zoo.config.validate import parse
from zoo.data import Tokenizer
from zoo.errors import ZooError, listed
from zoo.execution.ranks import Ranks
from zoo.execution.runtime import Runtime
from zoo.nn import Backend, Task
from zoo.registry import Registry
from zoo.run.inputs import Inputs
from zoo.run.job import Job
from zoo.run.origin import choose_head, choose_model, choose_tokenizer, stored_head

log = logging.getLogger(__name__)


def prepare(
    config: RunConfig, registry: Registry, *, trains: bool, owns_process: bool = False, planning: bool = False
) -> Job:
    """`owns_process` lets the backend change process-wide settings. A job for `planning` meets no other ranks."""
    if config.precision.name == "int8":
        _require_fixed_weights(config, trains)
    backend_config = _choose_backend(config.backend, registry)
    backend = backend_config.build()
    if owns_process:
        backend.claim_process()
    ranks = Ranks.imagined(config.execution) if planning else _join(config.execution, backend)

    opened = _outline if planning else open_checkpoint
    checkpoint = None if config.checkpoint is None else opened(config.checkpoint, registry)
    if checkpoint is None and not trains:
        raise ZooError("There are no trained weights to use. Set checkpoint= to a hub id or a folder.")
    manifest = Manifest.of(checkpoint) if checkpoint else None
    if checkpoint and manifest:
        manifest.require_plugins(checkpoint.config.get("model_type"), config.head.name, registry)
    original = choose_model(config, checkpoint, registry)
    stored = stored_head(config.head, checkpoint, manifest, original, registry) if checkpoint else None
    head = choose_head(config.head, stored, original, registry)
    manifest = manifest if stored else None
    tokenizer, architecture = choose_tokenizer(config, checkpoint, original, registry)
    if architecture != original and not trains:
        raise ZooError(
            "special_tokens adds tokens that this model has not been trained with. Train it, or leave them out."
        )

    inputs = Inputs(config.data, architecture, tokenizer, head, stored, manifest, seed=config.seed, trains=trains)
    task = inputs.task
    with torch.device("meta"):
        model = architecture.build(task.output)
    if checkpoint and planning and not checkpoint.tensors:
        keys = original.keys(task.output)
        kept = [(name, p) for name, p in model.named_parameters() if task.inherits or keys.find(name)[0].part != "head"]
        loaded = {name: LazyTensor.zeros(parameter.shape) for name, parameter in kept}
    else:
        loaded = _match(checkpoint, original, task, trains) if checkpoint else {}

    precision = config.precision.resolved(config.attention_kernel.name, lambda: backend.is_fast_at(torch.bfloat16))
    # Large micro-batches pay by summing gradients less often, and an adapter's are too small for that to count.
    tokens = backend.micro_batch_tokens // (2 if config.lora else 1)
    precision, tokens = ranks.world.exchange((precision, tokens))[0]  # Hosts may differ.
    runtime = Runtime(backend, precision, config.attention_kernel.build(backend))
    optimizer = config.optimizer
    if optimizer.lr is None:
        optimizer = replace(optimizer, lr=optimizer.fine_tuning_lr if checkpoint else optimizer.pretraining_lr)
    resolved = replace(
        config,
        model=original,
        head=task.config,
        backend=backend_config,
        precision=precision,
        execution=replace(config.execution, micro_batch_tokens=config.execution.micro_batch_tokens or tokens),
        optimizer=optimizer,
        data=inputs.data,
    )
    job = Job(
        resolved, architecture, checkpoint, tokenizer, inputs, task, trains, runtime, ranks, model, loaded, registry
    )
    if trains and config.lora:
        job.adaptation = _adapt(job)
    job.filters  # noqa: B018 - refuses a filter that matches nothing.
    return job


def _require_fixed_weights(config: RunConfig, trains: bool) -> None:
    if trains:
        raise ZooError("precision=int8 cannot train. Train with precision=auto, then use int8 to evaluate or predict.")
    if config.execution.name == "phased" or config.execution.shard or config.compression:
        raise ZooError("precision=int8 keeps whole weights on the device. Leave out phased, shard and compression.")


def _outline(source: str, registry: Registry) -> Checkpoint:
    """A model on the hub is opened without its weights, which may be far too large to fetch for a plan."""
    folder = None if Path(source).expanduser().exists() else locate(source, registry, weights=False)
    if folder is None or not (folder / "config.json").exists():
        return open_checkpoint(source, registry)
    return Checkpoint(parse_json(read_text(folder / "config.json"), "config.json"), {}, read_companions(folder))


def _adapt(job: Job) -> Adaptation:
    config, source = job.config, job.checkpoint
    replaced = [Path(config.out, folder).expanduser().resolve() for folder in ("model", "adapter")]
    if config.checkpoint and any(map(Path(config.checkpoint).expanduser().resolve().is_relative_to, replaced)):
        raise ZooError("The checkpoint lies in out=, where LoRA would replace its own base. Choose another out=.")
    new = [name for name, _ in job.model.named_parameters() if source and name not in job.loaded]
    known = Tokenizer.from_files(source.files).size if source and config.special_tokens else 0
    added = {index for index in map(job.tokenizer.token_id, config.special_tokens) if index and index >= known}
    return adapt(job.model, job.architecture, job.task.output, each(config.lora), new, sorted(added))


def _join(execution: Execution, backend: Backend) -> Ranks:
    started = int(os.environ.get("WORLD_SIZE", 1))
    if started != execution.ranks:
        raise ZooError(
            f"execution asks for {execution.ranks} ranks, and this job has {started}. "
            "Make data_parallel x tensor_parallel x stages equal to that."
        )
    if started == 1:
        return Ranks()
    from zoo.execution.distributed import join

    return join(execution, backend)


def _choose_backend(choice: BackendConfig | Auto, registry: Registry) -> BackendConfig:
    if isinstance(choice, Auto):
        usable = [item for item in registry.records(BackendConfig) if item.priority is not None and not item.missing()]
        if not usable:
            raise ZooError(f"No backend can run here.{registry.failure_hint()}")
        best = registry.get(BackendConfig, max(usable, key=lambda item: item.priority or 0).name, "backend")
        return parse(type(best), {**vars(best), **choice.settings}, "backend")
    if problem := choice.missing():
        raise ZooError(f"backend={choice.name} cannot run here: {problem}. Set backend=auto.")
    return choice


def _match(checkpoint: Checkpoint, architecture: ModelConfig, task: Task, trains: bool) -> dict[str, LazyTensor]:
    with torch.device("meta"):
        shapes = {name: tuple(value.shape) for name, value in architecture.build(task.output).named_parameters()}
    found = match(architecture.keys(task.output), checkpoint.tensors, shapes, same_head=task.inherits)
    if found.new and not trains:
        raise ZooError(
            f"The checkpoint has no such {task.config.name} head: {listed(found.new)} would be random. "
            "Run `zoo train` first."
        )
    if found.new:
        log.info(f"New, to be trained: {listed(found.new)}.")
    if found.left_behind and trains:
        log.info(f"Left behind, from the checkpoint's own head: {listed(found.left_behind, limit=3)}.")
    return found.loaded
