"""Predictions for a file of any length, a table of rows at a time."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from zoo.checkpoint.atomic import atomically
from zoo.config.run import RunConfig
from zoo.data import Table
from zoo.errors import printable
from zoo.registry import Registry
from zoo.run.evaluate import run_all
from zoo.run.generate import Generator, joined
from zoo.run.job import Job
from zoo.run.launch import on_all_ranks
from zoo.run.output import EMBEDDINGS, PREDICTIONS, Output, Result
from zoo.run.prepare import prepare
from zoo.run.progress import Report, progress

# Rows held at a time. Within them, rows of similar length run together.
TABLE_ROWS = 1024


@dataclass
class Tally:
    rows: int = 0
    tokens: int = 0
    truncated: int = 0


@on_all_ranks
def predict(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
    output = Output(config, trains=False)
    job = prepare(config, registry, trains=False, owns_process=owns_process)
    # Reading is cheap beside the model, and finds a broken line before hours are spent on those above it.
    total = sum(len(table) for table in job.inputs.tables("input", rows=TABLE_ROWS))
    with output.claim(job.config), progress("predict", total) as report:
        job.load()
        tally, started = Tally(), time.perf_counter()
        _write(predictions(job, job.inputs.tables("input", rows=TABLE_ROWS), tally, report), output.path)
        seconds = time.perf_counter() - started
        return output.finish(job, {}, steps=0, tokens=tally.tokens, seconds=seconds, truncated=tally.truncated)


def predictions(
    job: Job, tables: Iterable[Table], tally: Tally, report: Report | None = None
) -> Iterator[dict[str, Any]]:
    """One for each row, in order."""
    started, source = time.perf_counter(), ""
    for table in tables:
        examples, source = list(job.task.examples(table, labelled=False)), table.source
        if job.task.generates:
            generator = Generator(job, job.config.generate)
            pieces = generator.pieces([example.ids for example in examples], first=tally.rows, trim=True)
            yield from ({"text": text} for text in joined(pieces, len(examples)))
        else:
            yield from job.task.predictions(table, examples, run_all(job, examples)[1])
        tally.rows += len(table)
        tally.tokens += sum(len(example.ids) for example in examples)
        tally.truncated += sum(example.truncated for example in examples)
        if report:
            report(tally.rows, tally.tokens / (time.perf_counter() - started), None)
    job.inputs.report_cut(source, tally.truncated, tally.rows)


def _write(rows: Iterable[dict[str, Any]], folder: Path) -> None:
    """An `embedding` goes to a file of its own, and the row keeps its index there."""
    count = 0
    with (
        atomically(folder / PREDICTIONS) as staged,
        staged.open("w", encoding="utf-8") as file,
        TemporaryFile(dir=folder) as vectors,
    ):
        for row in rows:
            if "embedding" in row:
                vectors.write(row["embedding"].astype(np.float32).tobytes())
                row["embedding"], count = count, count + 1
            file.write(printable(json.dumps(row, ensure_ascii=False)) + "\n")
        if count:
            vectors.flush()
            with atomically(folder / EMBEDDINGS) as matrix:
                save_file({"embeddings": np.memmap(vectors, np.float32, "r").reshape(count, -1)}, matrix)
