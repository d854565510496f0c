"""The `out` folder. It never loses a run, nor a file that zoo did not write."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock, Timeout

from zoo.checkpoint import json_text
from zoo.checkpoint.atomic import atomically
from zoo.config.environment import as_written
from zoo.config.execution import is_follower
from zoo.config.recipes import recipe_text
from zoo.config.run import RunConfig
from zoo.errors import ZooError, listed
from zoo.run.checkpoints import FOLDER, Checkpoints, files_in
from zoo.run.failures import explained
from zoo.run.job import Job

_MARK = "# Written by zoo."
CONFIG, METRICS, _RESULT, _REPORT = "config.yaml", "metrics.jsonl", "result.json", "report.html"
PREDICTIONS, EMBEDDINGS, TENSORBOARD = "predictions.jsonl", "embeddings.safetensors", "tensorboard"
# What a run leaves once it is over.
_FINAL = (_RESULT, PREDICTIONS, EMBEDDINGS, _REPORT)
# The folders that training leaves, and the list of the files that zoo put in them.
_MODELS, _WRITTEN = ("adapter", "model"), ".written"

Row = Mapping[str, Any]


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
    # The step that the model and the metrics are from, if `train.best_metric` chose it.
    best_step: int | None = None


class Output:
    def __init__(self, config: RunConfig, *, trains: bool) -> None:
        self._named, self._out = config.out, Path(config.out).expanduser()
        # Every rank runs the same code, and what the followers write is thrown away.
        self._discarded = TemporaryDirectory(prefix="zoo-follower-") if is_follower() else None
        self.path = Path(self._discarded.name) if self._discarded else self._out
        self.checkpoints = Checkpoints(self.path)
        self._overwrite, self._trains = config.overwrite, trains
        if self.path.exists() and not self.path.is_dir():
            raise ZooError(f"out={self.path} is a file. Name a folder.")
        if self.checkpoints.steps("done"):
            with self._locked():
                self._move_in()
        self._check()

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Keep other runs out of the folder."""
        with self._locked():
            self._check()
            yield

    def begin(self, config: RunConfig, rows: Sequence[Row] = ()) -> None:
        """Start the record, with these rows. An earlier model stays until the new one replaces it."""
        values = {**config.as_dict(), "overwrite": False}
        for path in (*(self.path / name for name in _FINAL), *self.path.glob(f"{TENSORBOARD}/events.out.*.zoo")):
            path.unlink(missing_ok=True)
        heading = f"{_MARK} To repeat the run, give this file as recipe= with a new out=."
        _write(self.path / CONFIG, f"{heading}\n{recipe_text(values)}")
        (self.path / METRICS).unlink(missing_ok=True)
        if rows:
            self.log(*rows)

    @contextmanager
    def claim(self, config: RunConfig) -> Iterator[None]:
        with self.hold():
            self.begin(config)
            yield

    def log(self, *rows: Row) -> None:
        with (self.path / METRICS).open("a", encoding="utf-8") as file:
            file.writelines(map(line_of, rows))

    def result(
        self, job: Job, metrics: dict[str, float], *, steps: int, tokens: int, seconds: float, truncated: int
    ) -> Result:
        peak = max(job.ranks.world.exchange(job.runtime.backend.peak_memory()))
        return Result(metrics, steps, tokens, seconds, peak, truncated, str(self._out))

    def finish(self, job: Job, metrics: dict[str, float], **figures: Any) -> Result:
        """End a job that leaves no model."""
        result = self.result(job, metrics, **figures)
        _write(self.path / _RESULT, self._text(result))
        return result

    def publish(self, folder: Path, result: Result, report: str) -> None:
        """End a training run with the models in this checkpoint. It has finished once the folder is renamed."""
        _write(folder / _WRITTEN, "\n".join(_model_files(folder)))
        _write(folder / _REPORT, report)
        _write(folder / _RESULT, self._text(result))
        folder.rename(self.checkpoints.path("done", result.steps))
        self._move_in()

    def _move_in(self) -> None:
        """Put a finished run in the place of the earlier one. If this is cut short, the next call completes it."""
        for done in (self.checkpoints.path("done", step) for step in self.checkpoints.steps("done")):
            if (done / _WRITTEN).exists():
                self._check_ownership()
                for name in self._present(*_MODELS):
                    (self.path / name).rename(done / f"earlier-{name}")
            for name in (_WRITTEN, *_MODELS, _REPORT):
                if (done / name).exists():
                    (done / name).replace(self.path / name)
            if (done / _RESULT).exists():
                # Unlike a rename, this syncs the folder, before the checkpoints go.
                _write(self.path / _RESULT, (done / _RESULT).read_text(encoding="utf-8"))
            self.checkpoints.rewind(0)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with explained(self._out):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock = FileLock(self.path / ".lock", blocking=False).acquire()
            except Timeout:
                raise ZooError(f"Another run is writing to {self.path}. Choose another out=.") from None
            with lock:
                yield

    def _check(self) -> None:
        self._check_ownership()
        unfinished = self.checkpoints.steps("step")
        if (unfinished or self._present(*_MODELS)) and not self._trains:
            raise ZooError(f"{self.path} holds a training run, whose record would be lost. Choose another out=.")
        # Beside checkpoints, a model is that of an earlier run, which this one was told to replace.
        if self._present(*_FINAL, *(() if unfinished else _MODELS)) and not self._overwrite:
            raise ZooError(f"{self.path} holds a finished run. Choose another out=, or set overwrite=true.")

    def _check_ownership(self) -> None:
        if self._present(CONFIG) and (self.path / CONFIG).read_bytes().startswith(_MARK.encode()):
            written = (self.path / _WRITTEN).read_text(encoding="utf-8").split("\n") if self._present(_WRITTEN) else []
            foreign = [name for name in _model_files(self.path) if name not in written]
        else:
            foreign = self._present(CONFIG, METRICS, FOLDER, *_MODELS, *_FINAL)
        if foreign:
            raise ZooError(
                f"{self.path} holds {listed(foreign)}, which zoo did not write. Move that, or choose another out=."
            )

    def _text(self, result: Result) -> str:
        return json_text(asdict(result) | {"out": as_written(self._named)})

    def _present(self, *names: str) -> list[str]:
        return [name for name in names if (self.path / name).exists()]


def line_of(row: Row) -> str:
    return json.dumps(row) + "\n"


def _model_files(folder: Path) -> list[str]:
    plain = [name for name in _MODELS if (folder / name).is_file()]
    return plain + [f"{name}/{file}" for name in _MODELS for file in files_in(folder / name)]


def _write(path: Path, text: str) -> None:
    with atomically(path) as staged:
        staged.write_text(text, encoding="utf-8")
