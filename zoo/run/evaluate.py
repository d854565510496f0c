"""Evaluation, on its own or during training."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from zoo.config.run import RunConfig
from zoo.data import Example
from zoo.errors import ZooError
from zoo.nn import Confusion
from zoo.registry import Registry
from zoo.run.job import Job
from zoo.run.launch import on_all_ranks
from zoo.run.output import Output, Result
from zoo.run.prepare import prepare
from zoo.run.progress import Report, progress


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float]
    confusion: Confusion | None


@on_all_ranks
def evaluate(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
    output = Output(config, trains=False)
    job = prepare(config, registry, trains=False, owns_process=owns_process)
    examples = job.inputs.dataset("eval")
    assert examples is not None
    with output.claim(job.config):
        job.load()
        started = time.perf_counter()
        with progress("eval", len(examples)) as report:
            metrics = measure(job, examples, report).metrics
        output.log({"step": 0, "eval": metrics})
        tokens, cut = int(examples.lengths.sum()), examples.truncated
        return output.finish(job, metrics, steps=0, tokens=tokens, seconds=time.perf_counter() - started, truncated=cut)


def measure(job: Job, examples: Sequence[Example], report: Report | None = None) -> Evaluation:
    losses, rows = run_all(job, examples, report)
    terms = {f"{term}_loss": loss for term, loss in losses.items()} if len(losses) > 1 else {}
    metrics = {"loss": sum(losses.values()), **terms, **job.task.metrics(losses, examples, rows)}
    return Evaluation(metrics, job.task.confusion(examples, rows))


def run_all(
    job: Job, examples: Sequence[Example], report: Report | None = None
) -> tuple[dict[str, float], list[np.ndarray]]:
    """Each loss term's mean, and the outcomes' rows in the order of `examples`."""
    sums: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    rows: dict[int, np.ndarray] = {}
    means: dict[str, float] = {}
    done, tokens, started = 0, 0, time.perf_counter()
    batches, executor = job.batches(examples, "eval") if examples else iter(()), job.executor
    while group := list(islice(batches, executor.appetite)):
        for (positions, batch), found in zip(group, executor.evaluate([batch for _, batch in group]), strict=True):
            counts.update(batch.counts)
            for term, value in found.losses.items():
                sums[term] += value
            rows.update(zip(positions, found.rows, strict=False))
            done, tokens = done + len(positions), tokens + len(batch.tokens.ids)
        means = {term: total / counts[term] for term, total in sums.items() if counts[term]}
        if report:
            report(done, tokens / (time.perf_counter() - started), sum(means.values()) if means else None)
    if not math.isfinite(sum(means.values())) or any(np.isnan(row).any() for row in rows.values()):
        raise ZooError(
            "The model's outputs are not finite. Its weights are damaged, or training diverged: lower optimizer.lr."
        )
    return means, [rows[index] for index in sorted(rows)]
