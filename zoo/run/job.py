"""Everything that a job needs: its model, task and data, and in time the executor that holds its weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from zoo.adapt.filters import Filters
from zoo.adapt.lora import Adaptation
from zoo.checkpoint import Checkpoint, KeyTable, LazyTensor
from zoo.config.adapt import each
from zoo.config.model import ModelConfig
from zoo.config.run import RunConfig
from zoo.data import Dataset, Example, Tokenizer
from zoo.data.batching import micro_batches
from zoo.execution.executor import Executor
from zoo.execution.fill import FirstValues
from zoo.execution.inference import prepack
from zoo.execution.placement import Placement
from zoo.execution.ranks import Ranks
from zoo.execution.runtime import Runtime
from zoo.execution.snapshot import Snapshot
from zoo.execution.walk import Walk
from zoo.nn import Batch, Model, Optimizer, Task
from zoo.registry import Registry
from zoo.run.inputs import Inputs
from zoo.seeds import derive_seed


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
            prepack(self.model, placement.weights.values(), self.runtime)
        # Compiled code would hold on to weights that come and go, and would break off at every exchange.
        if execution.tensor_parallel == 1 and not any(phase.visitors for phase in placement.phases):
            self.runtime.compile(self.model)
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
