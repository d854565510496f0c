"""The Python API. Settings are the command line's keys, as overrides or nested as in a recipe file."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from os import PathLike, fspath
from typing import Any

from zoo.config.compose import compose
from zoo.config.data import Split
from zoo.config.run import Generation
from zoo.config.validate import parse
from zoo.data import Message, Table
from zoo.registry import Registry
from zoo.run import train as training
from zoo.run.evaluate import measure
from zoo.run.generate import Generator, joined
from zoo.run.job import Job
from zoo.run.output import Result
from zoo.run.predict import TABLE_ROWS, Tally, predictions
from zoo.run.prepare import prepare

__all__ = ["Result", "TrainedModel", "load", "train"]

# A file, or rows: each a text, a pair of texts, or cells by column.
Data = str | PathLike[str] | Iterable[str | Sequence[str] | Mapping[str, Any]]
# A text, or chat messages.
Prompt = str | Sequence[Message]
# Too few to be worth changing the allocator for.
_FEW_ROWS = 64


def train(*overrides: str, **settings: Any) -> Result:
    """Run `zoo train`. The model is saved in the folder `model` of `result.out`."""
    registry = Registry.discover()
    config = compose(overrides, registry, settings)
    config.data.check("train")
    return training.train(config, registry)


def load(checkpoint: str | PathLike[str], *overrides: str, **settings: Any) -> "TrainedModel":
    """Open a folder or a hub id for evaluation, prediction and generation. Nothing is written to disk."""
    registry = Registry.discover()
    config = compose(overrides, registry, {"checkpoint": fspath(checkpoint), **settings})
    job = prepare(config, registry, trains=False)
    job.load()
    return TrainedModel(job)


class TrainedModel:
    def __init__(self, job: Job) -> None:
        self._job = job

    def evaluate(self, data: Data) -> dict[str, float]:
        """The metrics of `zoo eval`."""
        with self._reusing_memory(data):
            return measure(self._job, self._job.inputs.labelled(next(self._tables("eval", data, None)))).metrics

    def predict(self, data: Data) -> list[dict[str, Any]]:
        """The rows of `zoo predict`. An `embedding` is a numpy array."""
        with self._reusing_memory(data):
            return list(predictions(self._job, self._tables("input", data, TABLE_ROWS), Tally()))

    def generate(self, prompts: Prompt | Sequence[Prompt], **settings: Any) -> list[str]:
        """A reply for each prompt. `settings` are the keys of `generate`."""
        single = isinstance(prompts, str) or (bool(prompts) and isinstance(prompts[0], Mapping))
        batch: Any = [prompts] if single else prompts
        return joined(self._pieces(batch, settings), len(batch))

    def stream(self, prompt: Prompt, **settings: Any) -> Iterator[str]:
        """One reply, piece by piece."""
        return (piece for _, piece in self._pieces([prompt], settings))

    def _reusing_memory(self, data: Data) -> AbstractContextManager[None]:
        is_few = not isinstance(data, str) and isinstance(data, Sized) and len(data) <= _FEW_ROWS
        return nullcontext() if is_few else self._job.runtime.backend.reusing_memory()

    def _pieces(self, prompts: Sequence[Prompt], changes: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
        settings = parse(Generation, {**asdict(self._job.config.generate), **changes}, "generate")
        return Generator(self._job, settings).replies(prompts)

    def _tables(self, split: Split, data: Data, rows: int | None) -> Iterator[Table]:
        self._job.inputs.columns.forget()
        if isinstance(data, str | PathLike):
            current = self._job.config.data
            files = parse(type(current), {**asdict(current), split: fspath(data)}, "data")
            files.check(split)
            return self._job.inputs.tables(split, files, rows)
        return Table.stream("The data", enumerate(map(self._cells, data), 1), rows)

    def _cells(self, row: str | Sequence[str] | Mapping[str, Any]) -> Mapping[str, Any]:
        if isinstance(row, Mapping):
            return row
        names = [self._job.inputs.columns.expected(role) for role in ("text", "text_pair")]
        return dict(zip(names, [row] if isinstance(row, str) else row, strict=False))
