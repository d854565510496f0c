"""The checkpoint that a run resumes from."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from zoo.checkpoint import LazyTensor, json_text, read_tensors, write_tensors
from zoo.errors import ZooError
from zoo.run.checkpoints import Checkpoints, damage, seal
from zoo.run.identity import Identity
from zoo.run.job import Job
from zoo.run.output import METRICS, Row, line_of
from zoo.run.steps import Position

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_STATE, _TENSORS = "state.json", "state.safetensors"


@dataclass(frozen=True)
class State:
    """As it was after a step, and before that step's evaluation."""

    folder: Path
    position: Position
    identity: Identity

    def tensors(self) -> dict[str, LazyTensor]:
        return read_tensors(self.folder / _TENSORS)

    def rows(self) -> list[Row]:
        return [json.loads(line) for line in (self.folder / METRICS).read_bytes().splitlines()]


def save_state(job: Job, checkpoints: Checkpoints, at: Position, identity: Identity, rows: Sequence[Row]) -> None:
    """Every rank calls this."""

    def write() -> None:
        values = {"format_version": FORMAT_VERSION, "position": asdict(at), **asdict(identity)}
        with checkpoints.writing("step", at.step) as folder:
            write_tensors(job.executor.snapshot.state(), folder / _TENSORS)
            (folder / _STATE).write_text(json_text(values), encoding="utf-8")
            (folder / METRICS).write_text("".join(map(line_of, rows)), encoding="utf-8")
            seal(folder)
        checkpoints.prune(job.config.train.keep_checkpoints)

    job.executor.snapshot.export(write)


def newest_state(checkpoints: Checkpoints, *, overwrite: bool) -> State | None:
    """The newest that is sound."""
    steps = checkpoints.steps("step")
    for folder in (checkpoints.path("step", step) for step in reversed(steps)):
        values: dict[str, Any] = {}
        # The version comes first, because a newer format may have other checksums.
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            values = json.loads((folder / _STATE).read_bytes())
            if (version := values["format_version"]) > FORMAT_VERSION:
                raise ZooError(
                    f"{folder} has format version {version}, and this zoo reads up to version {FORMAT_VERSION}. "
                    "Upgrade zoo-registry, or choose another out=."
                )
        if problem := damage(folder, (_STATE, METRICS, _TENSORS)):
            log.warning(f"{folder} is damaged and cannot be used: {problem}.")
        else:
            return State(
                folder.absolute(), Position(**values["position"]), Identity(values["config"], values["contents"])
            )
    if steps and not overwrite:
        raise ZooError(f"Every checkpoint in {checkpoints.folder} is damaged. Restore one, or set overwrite=true.")
    return None
