"""The training loop."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.format import Format
from zoo.config.run import RunConfig
from zoo.data import Example
from zoo.data.batching import Sampler
from zoo.errors import ZooError, listed
from zoo.registry import Registry
from zoo.run.evaluate import Evaluation, measure
from zoo.run.job import Job, prepare
from zoo.run.output import REPORT, TENSORBOARD, Output, Result
from zoo.run.progress import progress
from zoo.run.report import page, scalars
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
    examples, held_out = job.inputs.dataset("train"), job.inputs.dataset("eval")
    assert examples is not None
    if settings.eval_every and not held_out:
        raise ZooError("train.eval_every is set, but there is no data to evaluate on. Set data.eval.")
    sampler = Sampler(len(examples), settings.batch_size, config.seed, shuffle=settings.shuffle)
    total = settings.max_steps or math.ceil(settings.epochs * sampler.steps_per_epoch)
    columns = listed(f"{role} from {name!r}" for role, name in job.inputs.columns.used.items())
    where = f"in {config.precision.name} on {config.backend.name}"
    log.info(f"Training head={config.head.name} on {len(examples):,} examples ({columns}), {where}.")

    with output.claim(config), _recording(output) as (record, rows):
        job.load()
        tokens, seconds = 0, 0.0
        with progress("train", total) as report:
            for step in _steps(job, examples, sampler, total):
                tokens, seconds = tokens + step.tokens, seconds + step.seconds
                record({"step": step.number, **step.values})
                report(step.number, tokens / seconds, step.values["loss"])
                if held_out and settings.eval_every and step.number % settings.eval_every == 0 and step.number < total:
                    metrics = measure(job, held_out).metrics
                    record({"step": step.number, "eval": metrics})
                    log.info(f"Step {step.number}: {listed(f'{name} {value:.4f}' for name, value in metrics.items())}")
        # Saved first, so that a failed evaluation costs no training.
        output.save_model(as_checkpoint(job), writer)
        final = Evaluation({"loss": step.values["loss"]}, None)
        if held_out:
            with progress("eval", len(held_out)) as report:
                final = measure(job, held_out, report)
            record({"step": total, "eval": final.metrics})
        cut = examples.truncated + (held_out.truncated if held_out else 0)
        result = output.finish(job, final.metrics, steps=total, tokens=tokens, seconds=seconds, truncated=cut)
        output.write(REPORT, page(job, result, rows, final.confusion))
    return result


def _steps(job: Job, examples: Sequence[Example], sampler: Sampler, total: int) -> Iterator[Step]:
    config, executor = job.config, job.executor
    optimizer, limit = config.optimizer.build(), config.train.clip_norm
    assert config.optimizer.lr is not None
    for number in range(1, total + 1):
        started = time.perf_counter()
        drawn = [examples[index] for index in sampler.indices(number)]
        terms, norm = executor.backward([batch for _, batch in job.batches(drawn, number)], number)
        loss = sum(terms.values())
        if not math.isfinite(loss + norm):
            raise ZooError(
                f"Training diverged at step {number}: loss {loss}, gradient norm {norm}. Lower optimizer.lr."
            )
        lr = config.schedule.rate(config.optimizer.lr, number - 1, total)
        divisor = max(1.0, norm / limit) if limit else 1.0
        executor.update(optimizer, number, lr=lr, weight_decay=config.optimizer.weight_decay, grad_divisor=divisor)
        values = {"loss": loss, "grad_norm": norm, "lr": lr, **{f"{term}_loss": mean for term, mean in terms.items()}}
        yield Step(number, sum(len(example.ids) for example in drawn), time.perf_counter() - started, values)


@contextmanager
def _recording(output: Output) -> Iterator[tuple[Callable[[dict[str, Any]], None], list[dict[str, Any]]]]:
    """A function that logs a row, to TensorBoard too if that is installed, and the rows so far."""
    board, rows = None, []
    if find_spec("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter

        board = SummaryWriter(output.path / TENSORBOARD, filename_suffix=".zoo")

    def record(row: dict[str, Any]) -> None:
        output.log(row)
        rows.append(row)
        if board is not None:
            for name, value in scalars(row).items():
                board.add_scalar(name, value, row["step"])

    with board or nullcontext():
        yield record, rows
