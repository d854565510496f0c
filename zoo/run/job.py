"""Everything that a job needs, put together and checked before any weights are read."""

import logging
import os
import shutil
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import torch

from zoo.adapt.filters import Filters
from zoo.adapt.lora import Adaptation, adapt
from zoo.checkpoint import Checkpoint, KeyTable, LazyTensor, parse_json, read_companions, read_text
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
from zoo.data import Dataset, Example, Tokenizer
from zoo.data.batching import micro_batches
from zoo.errors import ZooError, listed
from zoo.execution.executor import Executor
from zoo.execution.fill import FirstValues
from zoo.execution.inference import prepack
from zoo.execution.placement import Placement
from zoo.execution.ranks import Ranks
from zoo.execution.runtime import Runtime
from zoo.execution.snapshot import Snapshot
from zoo.execution.walk import Walk
from zoo.nn import Backend, Batch, Model, Optimizer, Task
from zoo.registry import Registry
from zoo.run.inputs import Inputs
from zoo.run.origin import choose_head, choose_model, choose_tokenizer, stored_head
from zoo.seeds import derive_seed

log = logging.getLogger(__name__)


@dataclass
class Job:
    # With every `auto` and derived default filled in.
    config: RunConfig
    # With the vocabulary that the added tokens need.
    architecture: ModelConfig
    checkpoint: Checkpoint | None
    tokenizer: Tokenizer
    inputs: Inputs
    task: Task
    trains: bool
    runtime: Runtime
    ranks: Ranks
    # On the meta device until `load`.
    model: Model
    loaded: dict[str, LazyTensor]
    registry: Registry
    adaptation: Adaptation | None = None
    _executor: Executor | None = None

    @cached_property
    def keys(self) -> KeyTable:
        return self.adaptation.keys if self.adaptation else self.architecture.keys(self.task.output)

    @cached_property
    def filters(self) -> Filters:
        selective = each(self.config.selective_grad) if self.trains else []
        adapters = self.adaptation.keys.adapters if self.adaptation else ()
        return Filters.of(self.model, self.keys, each(self.config.compression), selective, adapters)

    @cached_property
    def optimizer(self) -> Optimizer:
        return self.config.optimizer.build()

    @cached_property
    def placement(self) -> Placement:
        """Where everything is to live. It changes the model's layers, but reads no weights."""
        self._first = FirstValues(self.architecture, self.model, self.keys, self.loaded, self.config.seed)
        execution, optimizer = self.config.execution, self.optimizer if self.trains else None
        arguments = execution, self.runtime, self.ranks, optimizer, scratch_folder(self.config)
        return Placement(self.model, self.keys, self.filters, self.architecture.vocab_size, *arguments)

    @cached_property
    def temporary(self) -> Path:
        """A folder for small files, which lasts as long as the job."""
        folder = Path(mkdtemp(prefix="zoo-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @property
    def executor(self) -> Executor:
        return self._executor or self.load()

    def load(self, state: Mapping[str, LazyTensor] | None = None) -> Executor:
        """Read the weights, and the `state` of an earlier run if there is one."""
        placement, execution = self.placement, self.config.execution
        placement.remote[0].reserve(placement.remote[0].bytes)
        snapshot = Snapshot(placement, self._first, self.runtime.backend, self.ranks)
        snapshot.fill(state or {})
        if not self.trains:
            prepack(self.model, placement.weights.values(), self.runtime.backend)
        phased = execution.name == "phased"
        store = (placement.remote if phased else placement.device)[1]
        walk = Walk(
            self.model,
            placement.phases,
            self.runtime,
            self.ranks,
            store,
            phased or execution.recompute,
            self.config.seed,
        )
        self._executor = Executor(walk, placement, snapshot, self.task, execution, self.architecture.hidden_size)
        return self._executor

    def batches(self, examples: Sequence[Example], *stream: int | str) -> Iterator[tuple[np.ndarray, Batch]]:
        """Micro-batches, each with the positions of its rows in `examples`. They are the same on every rank."""
        random = np.random.default_rng(derive_seed(self.config.seed, "batch", *stream))
        for group in self.cut(
            examples.lengths if isinstance(examples, Dataset) else np.array([len(e.ids) for e in examples])
        ):
            yield group, self.task.batch([examples[index] for index in group], random)

    def cut(self, lengths: np.ndarray) -> list[np.ndarray]:
        execution = self.config.execution
        assert execution.micro_batch_tokens is not None
        workers = execution.data_parallel * execution.stages
        return micro_batches(lengths, execution.micro_batch_size, execution.micro_batch_tokens, workers)


def scratch_folder(config: RunConfig) -> Path:
    """The system's temporary folder is often held in memory, so the default is the disk that `out` is on."""
    if config.execution.store_dir is not None:
        return Path(config.execution.store_dir).expanduser()
    return nearest_folder(Path(config.out))


def nearest_folder(path: Path) -> Path:
    path = path.expanduser().absolute()
    return next(folder for folder in (path, *path.parents) if folder.is_dir())


def prepare(
    config: RunConfig, registry: Registry, *, trains: bool, owns_process: bool = False, planning: bool = False
) -> Job:
    """`owns_process` lets the backend change process-wide settings. A job for `planning` meets no other ranks."""
    backend_config = _choose_backend(config.backend, registry)
    backend = backend_config.build()
    if owns_process:
        backend.claim_process()
    ranks = Ranks.imagined(config.execution) if planning else _join(config.execution, backend)

    checkpoint = (
        None if config.checkpoint is None else (_outline if planning else open_checkpoint)(config.checkpoint, registry)
    )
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


def _outline(source: str, registry: Registry) -> Checkpoint:
    """A model on the hub is opened without its weights, which may be far too large to fetch for a plan."""
    if (
        Path(source).expanduser().exists()
        or not ((folder := locate(source, registry, weights=False)) / "config.json").exists()
    ):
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
