"""The training loop."""

import logging
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.entries import Format
from zoo.config.run import RunConfig
from zoo.data.batching import Sampler
from zoo.errors import ZooError, listed
from zoo.execution.default import DefaultExecutor
from zoo.registry import Registry
from zoo.run.evaluate import measure, summary
from zoo.run.job import Job, prepare
from zoo.run.output import Output, Result
from zoo.run.progress import progress
from zoo.run.saving import as_checkpoint

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    number: int
    tokens: int
    seconds: float
    # `loss`, `grad_norm`, `lr` and each loss term.
    values: dict[str, float]


def train(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
    output = Output(config, trains=True)
    writer = registry.get(Format, NATIVE_FORMAT, "format")
    job = prepare(config, registry, trains=True, owns_process=owns_process)
    config, settings = job.config, job.config.train
    sampler = Sampler(len(job.examples["train"]), settings.batch_size, config.seed, shuffle=settings.shuffle)
    total = settings.max_steps or math.ceil(settings.epochs * sampler.steps_per_epoch)
    log.info(
        f"Training {job.architecture.model_type} for {config.head.name} on {len(job.examples['train']):,} examples "
        f"({listed(f'{role}: {name!r}' for role, name in job.columns.used.items())}), "
        f"in {config.precision.name} on {config.backend.name}."
    )

    with output.claim(config):
        executor = job.executor()
        tokens, seconds = 0, 0.0
        with progress("train", total) as report:
            for step in _steps(job, executor, sampler, total):
                tokens, seconds = tokens + step.tokens, seconds + step.seconds
                output.log({"step": step.number, **step.values})
                report(step.number, tokens / seconds, step.values["loss"])
                if settings.eval_every and step.number % settings.eval_every == 0 and step.number < total:
                    _evaluate(job, executor, output, step.number)
        # Saved first, so that a failed evaluation costs no training.
        saved = output.save_model(as_checkpoint(job, executor.tensors()), writer)
        metrics = _evaluate(job, executor, output, total) if "eval" in job.examples else {"loss": step.values["loss"]}
        result = Result(metrics, total, tokens, seconds, job.runtime.backend.peak_memory())
        output.finish(result)
    print(f"{summary(metrics)}  (model in {saved})")
    return result


def _steps(job: Job, executor: DefaultExecutor, sampler: Sampler, total: int) -> Iterator[Step]:
    config = job.config
    optimizer, limit = config.optimizer.build(), config.train.clip_norm
    assert config.optimizer.lr is not None
    for number in range(1, total + 1):
        started = time.perf_counter()
        examples = [job.examples["train"][index] for index in sampler.indices(number)]
        terms, norm = executor.backward([batch for _, batch in job.batches(examples, number)], number)
        loss = sum(terms.values())
        if not math.isfinite(loss + norm):
            raise ZooError(
                f"Training diverged at step {number}: loss {loss}, gradient norm {norm}. Lower optimizer.lr."
            )
        lr = config.optimizer.lr * config.schedule.factor(number - 1, total)
        divisor = max(1.0, norm / limit) if limit else 1.0
        executor.update(optimizer, number, lr=lr, weight_decay=config.optimizer.weight_decay, grad_divisor=divisor)
        values = {"loss": loss, "grad_norm": norm, "lr": lr, **{f"{term}_loss": value for term, value in terms.items()}}
        yield Step(number, sum(len(example.ids) for example in examples), time.perf_counter() - started, values)


def _evaluate(job: Job, executor: DefaultExecutor, output: Output, step: int) -> dict[str, float]:
    metrics = measure(job, executor)
    output.log({"step": step, "eval": metrics})
    log.info(f"Step {step}, evaluation: {summary(metrics)}")
    return metrics
