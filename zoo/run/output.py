"""The `out` folder. It never loses a finished run, nor a file that zoo did not write."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from zoo.checkpoint import Checkpoint
from zoo.checkpoint.atomic import atomically
from zoo.checkpoint.files import COMPANIONS
from zoo.config.execution import is_follower
from zoo.config.format import Format
from zoo.config.recipes import recipe_text
from zoo.config.run import RunConfig
from zoo.errors import ZooError, listed
from zoo.run.job import Job

_MARK = "# Written by zoo."
_CONFIG, _METRICS, _RESULT, _MODEL = "config.yaml", "metrics.jsonl", "result.json", "model"
PREDICTIONS, EMBEDDINGS, REPORT, TENSORBOARD = (
    "predictions.jsonl",
    "embeddings.safetensors",
    "report.html",
    "tensorboard",
)
# What a run leaves once it is over.
_FINAL = (_RESULT, PREDICTIONS, EMBEDDINGS, REPORT)
_MODEL_FILES = {"config.json", "model.safetensors", *(name.partition("/")[0] for name in COMPANIONS)}


@dataclass(frozen=True)
class Result:
    metrics: dict[str, float]
    steps: int
    # Real tokens, and the time that they took. Loading, saving and a training run's evaluations are left out.
    tokens: int
    seconds: float
    peak_memory_bytes: int
    truncated_rows: int
    out: str


class Output:
    def __init__(self, config: RunConfig, *, trains: bool) -> None:
        self._out = Path(config.out).expanduser()
        # Every rank runs the same code, and what the followers write is thrown away.
        self._discarded = TemporaryDirectory(prefix="zoo-follower-") if is_follower() else None
        self.path = Path(self._discarded.name) if self._discarded else self._out
        self._overwrite, self._trains = config.overwrite, trains
        self._check()

    def _check(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ZooError(f"out={self.path} is a file. Name a folder.")
        present = [name for name in (_CONFIG, _METRICS, _MODEL, *_FINAL) if (self.path / name).exists()]
        ours = _CONFIG in present and (self.path / _CONFIG).read_bytes().startswith(_MARK.encode())
        foreign = (
            [path for path in (self.path / _MODEL).glob("*") if path.name not in _MODEL_FILES] if ours else present
        )
        if foreign:
            raise ZooError(f"{self.path} holds {listed(foreign)}, which zoo did not write. Choose another out=.")
        if _MODEL in present and not self._trains:
            raise ZooError(f"{self.path} holds a training run, whose record would be lost. Choose another out=.")
        if {_MODEL, *_FINAL} & {*present} and not self._overwrite:
            raise ZooError(f"{self.path} holds a finished run. Choose another out=, or set overwrite=true.")

    @contextmanager
    def claim(self, config: RunConfig) -> Iterator[None]:
        """Hold the folder for this run, and start its record. An earlier model stays until the new one replaces it."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise ZooError(f"Another run is writing to {self.path}. Choose another out=.") from None
        try:
            self._check()
            values = {**config.as_dict(), "overwrite": False}
            for path in (*(self.path / name for name in _FINAL), *self.path.glob(f"{TENSORBOARD}/events.out.*.zoo")):
                path.unlink(missing_ok=True)
            self.write(
                _CONFIG, f"{_MARK} To repeat the run, give this file as recipe= with a new out=.\n{recipe_text(values)}"
            )
            (self.path / _METRICS).unlink(missing_ok=True)
            yield
        finally:
            lock.release()

    def log(self, row: Mapping[str, Any]) -> None:
        with (self.path / _METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")

    def save_model(self, checkpoint: Checkpoint, writer: Format) -> None:
        with atomically(self.path / _MODEL) as staged:
            writer.write(checkpoint, staged)

    def finish(
        self, job: Job, metrics: dict[str, float], *, steps: int, tokens: int, seconds: float, truncated: int
    ) -> Result:
        peak = max(job.ranks.world.exchange(job.runtime.backend.peak_memory()))
        result = Result(metrics, steps, tokens, seconds, peak, truncated, str(self._out))
        self.write(_RESULT, json.dumps(asdict(result), indent=2) + "\n")
        return result

    def write(self, name: str, text: str) -> None:
        with atomically(self.path / name) as staged:
            staged.write_text(text, encoding="utf-8")
