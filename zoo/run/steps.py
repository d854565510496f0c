"""One optimizer step after another."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zoo.config.precision import Precision
from zoo.data import Example
from zoo.data.batching import Sampler
from zoo.errors import ZooError
from zoo.execution.gradient import Gradient
from zoo.run.job import Job


@dataclass
class Position:
    """How far a run has come. With the weights and the optimizer's state, it is all that the next step depends on."""

    loss_scale: float
    step: int = 0
    # Steps that were not skipped for an overflow, in all and since the loss scale last changed.
    updates: int = 0
    calm: int = 0
    # Real tokens, and the time in the steps.
    tokens: int = 0
    seconds: float = 0

    @classmethod
    def first(cls, precision: Precision) -> "Position":
        factor = precision.loss_scaling_factor
        return cls(precision.initial_loss_scale if factor == "dynamic" else factor or 1.0)


def steps(
    job: Job, examples: Sequence[Example], sampler: Sampler, total: int, at: Position
) -> Iterator[dict[str, float]]:
    """Advances `at`, and yields each step's row of metrics.jsonl. That of a skipped step has no gradient norm."""
    config, executor = job.config, job.executor
    limit, dynamic = config.train.clip_norm, config.precision.loss_scaling_factor == "dynamic"
    assert config.optimizer.lr is not None
    while at.step < total:
        started, number, scale = time.perf_counter(), at.step + 1, at.loss_scale
        drawn = [examples[index] for index in sampler.indices(number)]
        gradient = executor.backward([batch for _, batch in job.batches(drawn, number)], number, scale)
        # A skipped step holds the schedule too.
        lr = config.schedule.rate(config.optimizer.lr, at.updates, total)
        summaries = _summaries(job, gradient) if config.train.log_summaries else {}
        if dynamic and not math.isfinite(gradient.norm):
            executor.discard()
        else:
            at.updates += 1
            decay = config.optimizer.weight_decay
            executor.update(job.optimizer, at.updates, lr=lr, weight_decay=decay, grad_divisor=gradient.divisor(limit))

        # Only now does the host wait for the device. Weights that have diverged are never saved.
        loss, norm = sum(gradient.terms.values()), gradient.norm
        overflowed = not math.isfinite(norm)
        if not math.isfinite(loss) or (overflowed and not (dynamic and scale > config.precision.min_loss_scale)):
            remedy = "Lower optimizer.lr" + (", or use precision=bf16." if config.precision.name == "fp16" else ".")
            raise ZooError(f"Training diverged at step {number}: loss {loss}, gradient norm {norm}. {remedy}")
        row = {"step": number, "loss": loss, "grad_norm": norm, "lr": lr}
        row |= {f"{term}_loss": mean for term, mean in gradient.terms.items()} | summaries
        row |= {"loss_scale": scale} if dynamic or config.train.log_summaries else {}
        if dynamic:
            _adjust_scale(at, config.precision, overflowed)
        at.step, at.tokens = number, at.tokens + sum(len(example.ids) for example in drawn)
        at.seconds += time.perf_counter() - started
        yield {name: value for name, value in row.items() if math.isfinite(value)}


def _adjust_scale(at: Position, precision: Precision, overflowed: bool) -> None:
    at.calm += 1
    if overflowed or at.calm >= precision.steps_per_increase:
        scale = at.loss_scale * (0.5 if overflowed else 2)
        at.loss_scale, at.calm = min(max(scale, precision.min_loss_scale), precision.max_loss_scale), 0


def _summaries(job: Job, gradient: Gradient) -> dict[str, float]:
    """Under the names that Cerebras's trainer logs. The weights are those before the step."""
    layers = ["embeddings", *(f"layer_{n}" for n in range(len(job.model.blocks))), "head"]
    weights = job.executor.weight_norms()
    return {
        "model_wise_params_norm": math.hypot(*weights),
        "model_wise_grad_norm": gradient.norm,
        **{f"per_layer_params_norm/{layer}": norm for layer, norm in zip(layers, weights, strict=True)},
        **{f"per_layer_grad_norm/{layer}": norm for layer, norm in zip(layers, gradient.stage_norms, strict=True)},
    }
