"""Whether a job is the run that left a checkpoint: the same in all that decides the result."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, fields, is_dataclass, replace
from hashlib import sha256
from typing import Any, Self

from zoo.checkpoint import Checkpoint
from zoo.config.environment import Expanded
from zoo.config.run import RunConfig
from zoo.data import Dataset
from zoo.run.job import Job

# Every key that is not listed here must stay as it was, and so must any plugin's.
_FREE = {"out", "overwrite", "generate", "data.input", "train.eval_every", "train.log_summaries"}
_FREE |= {"train.save_every", "train.save_minutes", "train.keep_checkpoints"}
# These may move, and are compared by what they hold.
_FREE |= {"checkpoint", "data.train", "data.eval"}
# These change at most the rounding, and which dropout masks are drawn.
_PLACES = ("execution", "backend.name", "backend.threads", "backend.device")
_SAMPLED_VALUES = 4096


@dataclass(frozen=True)
class Identity:
    config: dict[str, Any]
    # By config key, what matters of those that are not compared as they are.
    contents: dict[str, Any]

    @classmethod
    def of(cls, job: Job, examples: Dataset, held_out: Dataset | None) -> Self:
        settings, layers = job.config.train, job.config.execution.layers
        contents: dict[str, Any] = {
            "checkpoint": job.checkpoint and _fingerprint(job.checkpoint),
            "data.train": examples.fingerprint,
            "execution.layers": {name: own.accumulate for name, own in layers.items() if own.accumulate is not None},
        }
        if settings.best_metric and held_out:
            contents |= {"data.eval": held_out.fingerprint, "train.eval_every": settings.eval_every}
        return cls(_as_json(job.config), _as_json(contents))

    def conflicts(self, config: RunConfig, now: "Identity") -> list[str]:
        """What would alter the result. `config` is the resolved one that `now` describes."""
        found = [
            f"{key} (was {json.dumps(old)})"
            for key, old in _changes(config, self.config, "")
            if not _among(key, *_FREE, *_PLACES)
        ]
        return found + [key for key, old in self.contents.items() if now.contents.get(key, old) != old]

    def moves(self, config: RunConfig) -> list[str]:
        return [key for key, _ in _changes(config, self.config, "") if _among(key, *_PLACES)]

    def pinned(self, config: RunConfig, resolved: RunConfig) -> RunConfig:
        """`config`, with this run's values for what is left to the machine, where this machine chose otherwise."""
        precision, execution = config.precision, config.execution
        mixed, tokens = self.config["precision"]["mixed_precision"], self.config["execution"]["micro_batch_tokens"]
        is_open = precision.name == "auto" and precision.mixed_precision is None and not precision.boundary_casting
        if is_open and resolved.precision.mixed_precision != mixed:
            precision = replace(precision, mixed_precision=mixed)
        if execution.micro_batch_tokens is None and resolved.execution.micro_batch_tokens != tokens:
            execution = replace(execution, micro_batch_tokens=tokens)
        return replace(config, precision=precision, execution=execution)


def _changes(new: Any, old: Any, key: str) -> Iterator[tuple[str, Any]]:
    """Keys with their old values. One that is younger than the run counts as having had its default."""
    if is_dataclass(new) and isinstance(old, Mapping):
        for item in fields(new):
            default = item.default if item.default_factory is MISSING else item.default_factory()
            value = old[item.name] if item.name in old else _as_json(None if default is MISSING else default)
            yield from _changes(getattr(new, item.name), value, f"{key}.{item.name}".lstrip("."))
    elif isinstance(new, list | tuple) and isinstance(old, list) and len(new) == len(old):
        for index, (one, other) in enumerate(zip(new, old, strict=True)):
            yield from _changes(one, other, f"{key}.{index}")
    elif _as_json(new) != old:
        yield key, old


def _among(key: str, *sections: str) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _as_json(value: Any) -> Any:
    """Text from the environment is known only by its hash."""
    if isinstance(value, Expanded):
        return f"sha256:{sha256(os.fsencode(value)).hexdigest()[:16]}"
    if is_dataclass(value):
        return {item.name: _as_json(getattr(value, item.name)) for item in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return value if isinstance(value, int | float | None) else str(value)


def _fingerprint(checkpoint: Checkpoint) -> str:
    """From a few thousand values in the middle of every tensor, since training changes nearly all."""
    digest = sha256()
    for name, tensor in sorted(checkpoint.tensors.items()):
        digest.update(f"{name}{list(tensor.shape)}".encode())
        if tensor.shape and tensor.size:
            count = -(-_SAMPLED_VALUES * tensor.shape[0] // tensor.size)
            start = max(0, (tensor.shape[0] - count) // 2)
            rows = tensor.slice(start, min(start + count, tensor.shape[0]))
            digest.update(rows.flat[:_SAMPLED_VALUES].astype("<f4").tobytes())
    return digest.hexdigest()[:32]
