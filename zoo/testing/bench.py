"""Tiny jobs with every weight randomised, and ways to compare what they compute."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zoo.checkpoint import LazyTensor
from zoo.config.entries import AttentionConfig
from zoo.config.execution import Execution
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.config.optimizer import ScheduleConfig
from zoo.config.precision import Precision
from zoo.config.record import Auto
from zoo.config.run import RunConfig
from zoo.data import Example
from zoo.nn import Batch
from zoo.registry import BUILT_IN, Plugin, Registry
from zoo.run.job import Job
from zoo.run.prepare import prepare
from zoo.run.saving import save
from zoo.testing.parts import Descent, Plain, UnevenRows

# Of a result in each type, as a share of its largest value.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 4e-2}
_MOST_WEIGHTS = 5_000_000
Tensors = Mapping[str, Tensor]


def require(condition: object, cause: str) -> None:
    if not condition:
        raise AssertionError(cause)


def require_close(actual: Tensors, expected: Tensors, cause: str, tolerance: float = TOLERANCES[torch.float32]) -> None:
    require(actual.keys() == expected.keys(), f"{cause} Only one side has {sorted(actual.keys() ^ expected.keys())}.")
    for name, value in expected.items():
        found = actual[name]
        require(found.shape == value.shape, f"{cause} {name}: shape {list(found.shape)}, not {list(value.shape)}.")
        error, size = (found.double().cpu() - value.double().cpu()).abs().max(), value.abs().max()
        require(error <= tolerance * (size + 1e-2), f"{cause} {name}: off by {error:.2g} in {size:.2g}.")


def rough_size(model: ModelConfig) -> int:
    return model.hidden_size * (12 * model.hidden_size * model.num_layers + model.vocab_size)


@dataclass(frozen=True)
class Bench:
    registry: Registry
    # The one being checked.
    plugin: Plugin
    folder: Path

    def host(self, kind: str) -> ModelConfig:
        """A model to try something else on: the smallest with this output, and a built-in if there is one."""
        entries = [entry for entry in self.registry.entries(ModelConfig) if kind in entry.record.architectures]
        require(entries, f"No installed model has a {kind!r} output.")
        return min(entries, key=lambda e: (e.package != BUILT_IN, rough_size(e.record))).record

    def heads(self, model: ModelConfig) -> list[HeadConfig]:
        """One for each of the model's outputs, a built-in if there is one. Those with the most targets come first."""
        entries = sorted(self.registry.entries(HeadConfig), key=lambda entry: entry.package != BUILT_IN)
        kinds = sorted(model.architectures, key=lambda kind: (kind not in ("next_token", "masked"), kind == "hidden"))
        found = [next((e.record for e in entries if e.record.output_kind == kind), None) for kind in kinds]
        require(any(found), "No installed head takes any of the model's outputs.")
        return [head for head in found if head]

    def config(self, **settings: Any) -> RunConfig:
        usual: dict[str, Any] = {
            "out": str(self.folder),
            "model": Auto(),
            "head": Auto(),
            "backend": Plain(name="plain"),
            "attention_kernel": self.registry.get(AttentionConfig, "default", "attention kernel"),
            "optimizer": Descent(name="descent"),
            "schedule": ScheduleConfig(),
            "data": UnevenRows(name="uneven"),
            "precision": Precision(name="fp32"),
            "execution": Execution(micro_batch_size=3),
        }
        return RunConfig(**usual | settings)

    def fresh(self, model: ModelConfig, head: HeadConfig | None = None, dropout: float = 0, **settings: Any) -> Job:
        """A training job that starts from the model's own first values."""
        require(rough_size(model) <= _MOST_WEIGHTS, "The family has no tiny entry. Register one, with 2 layers.")
        model = replace(model, pretrained=None, dropout=dropout)
        config = self.config(model=model, head=head or self.heads(model)[0], **settings)
        return prepare(config, self.registry, trains=True)

    def job(self, model: ModelConfig, head: HeadConfig | None = None, dropout: float = 0, **settings: Any) -> Job:
        """The same with random weights, since zeros and ones hide most faults."""
        job, random = self.fresh(model, head, dropout, **settings), np.random.default_rng(0)
        for name, parameter in job.model.named_parameters():
            is_gain = parameter.ndim == 1 and name.endswith("weight")
            values = random.normal(is_gain, parameter.shape[-1] ** -0.5, parameter.shape)
            job.loaded[name] = LazyTensor.of(values.astype(np.float32))
        return job

    def reopened(self, job: Job) -> Job:
        """The job's model, saved and then loaded with nothing else to go on."""
        save(job, folder := Path(mkdtemp(dir=self.folder)))
        return prepare(self.config(checkpoint=str(folder / "model")), self.registry, trains=False)


def examples_of(job: Job) -> list[Example]:
    return list(job.inputs.dataset("train") or ())


def batches_of(job: Job) -> list[Batch]:
    return [batch for _, batch in job.batches(examples_of(job), 0)]


def descend(job: Job, steps: range, lr: float) -> Iterator[float]:
    """Steps on one batch, with the loss before each."""
    batches, decay = batches_of(job), job.config.optimizer.weight_decay
    for step in steps:
        gradient = job.executor.backward(batches, step)
        job.executor.update(job.optimizer, step, lr=lr, weight_decay=decay, grad_divisor=max(1.0, gradient.norm))
        yield sum(gradient.terms.values())


def copied(tensors: Mapping[str, LazyTensor]) -> dict[str, Tensor]:
    return {name: torch.tensor(np.array(tensor.read())) for name, tensor in tensors.items()}


def weights_of(job: Job) -> dict[str, Tensor]:
    return copied(job.executor.snapshot.parameters())


def changes(job: Job, steps: int = 1, lr: float = 1) -> dict[str, Tensor]:
    """The losses of a few steps, and how far they move each weight."""
    before = weights_of(job)
    losses = torch.tensor(list(descend(job, range(1, steps + 1), lr)))
    return {"loss": losses} | {name: (after - before[name]) / lr for name, after in weights_of(job).items()}
