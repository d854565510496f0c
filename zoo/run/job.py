"""Everything that a job needs, put together and checked before any weights are read."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from zoo.checkpoint import Checkpoint, LazyTensor
from zoo.checkpoint.manifest import Manifest
from zoo.checkpoint.match import match
from zoo.checkpoint.sources import open_checkpoint
from zoo.config.entries import BackendConfig
from zoo.config.model import ModelConfig
from zoo.config.record import Auto
from zoo.config.run import RunConfig
from zoo.config.validate import parse
from zoo.data import Example, Tokenizer
from zoo.data.batching import micro_batches
from zoo.errors import ZooError, listed
from zoo.execution.default import DefaultExecutor
from zoo.execution.fill import FirstValues
from zoo.execution.runtime import DTYPES, Runtime
from zoo.nn import Batch, Model, Task
from zoo.registry import Registry
from zoo.run.inputs import Inputs
from zoo.run.origin import choose_head, choose_model, choose_tokenizer, stored_head
from zoo.seeds import derive_seed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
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
    # On the meta device until the executor fills it.
    model: Model
    loaded: dict[str, LazyTensor]

    @cached_property
    def executor(self) -> DefaultExecutor:
        """Reads the weights, on first use."""
        keys, seed = self.architecture.keys(self.task.output), self.config.seed
        first = FirstValues(self.architecture, self.model, keys, self.loaded, seed)
        return DefaultExecutor(self.model, self.task, self.runtime, keys, first, seed=seed, trains=self.trains)

    def load(self) -> None:
        """Read the weights now, so that their time is not taken for the work's."""
        _ = self.executor

    def batches(self, examples: Sequence[Example], *stream: int | str) -> Iterator[tuple[np.ndarray, Batch]]:
        """Micro-batches, each with the positions of its rows in `examples`."""
        lengths = [len(example.ids) for example in examples]
        groups = micro_batches(lengths, self.config.execution.micro_batch_size, self.runtime.backend.micro_batch_tokens)
        random = np.random.default_rng(derive_seed(self.config.seed, "batch", *stream))
        for group in groups:
            yield group, self.task.batch([examples[index] for index in group], random)


def prepare(config: RunConfig, registry: Registry, *, trains: bool, owns_process: bool = False) -> Job:
    """`owns_process` lets the backend change process-wide settings."""
    backend_config = _choose_backend(config.backend, registry)
    backend = backend_config.build()
    if owns_process:
        backend.claim_process()

    checkpoint = None if config.checkpoint is None else open_checkpoint(config.checkpoint, registry)
    if checkpoint is None and not trains:
        raise ZooError("There are no trained weights to use. Set checkpoint= to a hub id or a folder.")
    manifest = Manifest.of(checkpoint) if checkpoint else None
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
    loaded = _match(checkpoint, original, task, trains) if checkpoint else {}

    precision = config.precision.resolved(config.attention_kernel.name, lambda: backend.is_fast_at(torch.bfloat16))
    runtime = Runtime(backend, DTYPES[precision.name], config.attention_kernel.build(backend))
    optimizer = config.optimizer
    if optimizer.lr is None:
        optimizer = replace(optimizer, lr=optimizer.fine_tuning_lr if checkpoint else optimizer.pretraining_lr)
    resolved = replace(
        config,
        model=original,
        head=task.config,
        backend=backend_config,
        precision=precision,
        optimizer=optimizer,
        data=inputs.data,
    )
    return Job(resolved, architecture, checkpoint, tokenizer, inputs, task, trains, runtime, model, loaded)


def _choose_backend(choice: BackendConfig | Auto, registry: Registry) -> BackendConfig:
    if isinstance(choice, Auto):
        usable = [item for item in registry.records(BackendConfig) if item.priority is not None and not item.missing()]
        if not usable:
            raise ZooError(f"No backend can run here.{registry.failure_hint()}")
        best = max(usable, key=lambda item: item.priority or 0)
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
