"""Evaluation, on its own or during training."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from zoo.config.run import RunConfig
from zoo.errors import ZooError
from zoo.execution.default import DefaultExecutor
from zoo.registry import Registry
from zoo.run.job import Job, prepare
from zoo.run.output import Output, Result
from zoo.run.progress import Report, progress


def evaluate(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
    output = Output(config, trains=False)
    job = prepare(config, registry, trains=False, owns_process=owns_process)
    with output.claim(job.config):
        executor = job.executor()
        examples = job.examples["eval"]
        started = time.perf_counter()
        with progress("eval", len(examples)) as report:
            metrics = measure(job, executor, report)
        tokens = sum(len(example.ids) for example in examples)
        result = Result(metrics, 0, tokens, time.perf_counter() - started, job.runtime.backend.peak_memory())
        output.log({"step": 0, "eval": metrics})
        output.finish(result)
    print(f"{summary(metrics)}  (in {output.path})")
    return result


def measure(job: Job, executor: DefaultExecutor, report: Report | None = None) -> dict[str, float]:
    """The metrics on the evaluation data."""
    examples = job.examples["eval"]
    sums: dict[str, float] = defaultdict(float)
    counts: Counter[str] = Counter()
    rows: dict[int, np.ndarray] = {}
    loss, done, tokens, started = 0.0, 0, 0, time.perf_counter()
    for positions, batch in job.batches(examples, "eval"):
        outcome = executor.evaluate(batch)
        counts.update(batch.counts)
        for term, value in outcome.losses.items():
            sums[term] += float(value)
        if outcome.rows is not None:
            rows.update(zip(positions, outcome.rows.cpu().numpy(), strict=True))
        loss = sum(sums[term] / count for term, count in counts.items() if count)
        done, tokens = done + len(positions), tokens + len(batch.tokens.ids)
        if report:
            report(done, tokens / (time.perf_counter() - started), loss)
    if not math.isfinite(loss):
        raise ZooError(
            f"The evaluation loss is {loss}: the weights are damaged, or training diverged. Lower optimizer.lr."
        )
    return {"loss": loss, **job.task.metrics(loss, examples, [rows[index] for index in sorted(rows)])}


def summary(metrics: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in metrics.items())
