"""The training loop."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from typing import Any

from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.format import Format
from zoo.config.run import RunConfig
from zoo.data.batching import Sampler
from zoo.errors import ZooError, listed
from zoo.registry import Registry
from zoo.run.evaluate import Evaluation, measure
from zoo.run.job import prepare
from zoo.run.launch import on_all_ranks
from zoo.run.output import REPORT, TENSORBOARD, Output, Result
from zoo.run.progress import progress
from zoo.run.report import page, scalars
from zoo.run.saving import as_checkpoint
from zoo.run.steps import Position, steps

log = logging.getLogger(__name__)


@on_all_ranks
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
        at = Position.first(config.precision)
        with progress("train", total) as report:
            for row in steps(job, examples, sampler, total, at):
                record(row)
                report(at.step, at.tokens / at.seconds, row["loss"])
                if held_out and settings.eval_every and at.step % settings.eval_every == 0 and at.step < total:
                    metrics = measure(job, held_out).metrics
                    record({"step": at.step, "eval": metrics})
                    log.info(f"Step {at.step}: {listed(f'{name} {value:.4f}' for name, value in metrics.items())}")
        if not at.updates:
            raise ZooError("Every step overflowed and was skipped. Lower precision.initial_loss_scale.")
        # Saved first, so that a failed evaluation costs no training.
        job.executor.snapshot.export(lambda: output.save_model(as_checkpoint(job), writer))
        final = Evaluation({"loss": row["loss"]}, None)
        if held_out:
            with progress("eval", len(held_out)) as report:
                final = measure(job, held_out, report)
            record({"step": total, "eval": final.metrics})
        cut = examples.truncated + (held_out.truncated if held_out else 0)
        result = output.finish(job, final.metrics, steps=total, tokens=at.tokens, seconds=at.seconds, truncated=cut)
        output.write(REPORT, page(job, result, rows, final.confusion))
    return result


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
