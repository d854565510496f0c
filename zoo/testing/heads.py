"""What every head has to do, on the smallest model that has its output."""

import json

import torch

from zoo.config.execution import Execution
from zoo.config.head import HeadConfig
from zoo.config.optimizer import OptimizerConfig
from zoo.run.evaluate import measure
from zoo.testing.bench import Bench, changes, descend, examples_of, require, require_close

_OVERFIT_STEPS, _OVERFIT_SHARE = 150, 0.2


def split_does_not_matter(bench: Bench, head: HeadConfig) -> None:
    model = bench.host(head.output_kind)
    whole, *split = (changes(bench.job(model, head, execution=Execution(micro_batch_size=n))) for n in (1000, 1, 4))
    for found in split:
        cause = "The result depends on the micro-batches. Return each loss as a sum, with its count in the batch."
        require_close(found, whole, cause)


def overfits_a_tiny_batch(bench: Bench, head: HeadConfig) -> None:
    optimizer = bench.registry.get(OptimizerConfig, "adamw", "optimizer")
    job = bench.job(bench.host(head.output_kind), head, optimizer=optimizer, execution=Execution())
    losses = descend(job, range(1, _OVERFIT_STEPS + 1), 3e-3)
    first = last = next(losses)
    for last in losses:
        if 0 <= last < _OVERFIT_SHARE * first:
            return
    require(False, f"In {_OVERFIT_STEPS} steps on one batch, the loss went only from {first:.3g} to {last:.3g}.")


def scores_the_same_once_saved(bench: Bench, head: HeadConfig) -> None:
    job = bench.job(bench.host(head.output_kind), head)
    examples = examples_of(job)
    before, after = (measure(each, examples).metrics for each in (job, bench.reopened(job)))
    json.dumps(before, allow_nan=False)
    cause = "The loaded head scores differently. Keep what it learns from the data in Task.config."
    found, expected = ({name: torch.tensor(value) for name, value in side.items()} for side in (after, before))
    require_close(found, expected, cause)


CHECKS = [split_does_not_matter, overfits_a_tiny_batch, scores_the_same_once_saved]
