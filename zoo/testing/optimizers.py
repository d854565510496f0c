"""What every update rule has to do."""

from typing import Literal
from unittest import SkipTest

import torch
from torch import Tensor

from zoo.checkpoint import LazyTensor
from zoo.config.execution import Execution
from zoo.config.optimizer import OptimizerConfig
from zoo.nn import Update
from zoo.run.job import Job
from zoo.testing.bench import Bench, changes, copied, descend, require, require_close

_LR = 1e-3


def lowers_the_loss(bench: Bench, config: OptimizerConfig) -> None:
    first, *_, last = descend(_job(bench, config), range(1, 6), config.pretraining_lr)
    require(last < first, f"In five steps on one batch, the loss went from {first:.4g} to {last:.4g}.")


def obeys_clipping(bench: Bench, config: OptimizerConfig) -> None:
    cause = "The update is not that of the clipped gradient, grad / update.grad_divisor."
    require_close(_moved(config, divisors=(4, 1, 16)), _moved(config), cause)


def is_elementwise_as_declared(bench: Bench, config: OptimizerConfig) -> None:
    if not config.build().elementwise:
        raise SkipTest("it takes whole weights")
    cause = "A few rows at a time give another update than the whole weight. Set elementwise = False."
    require_close(_moved(config, rows=3), _moved(config), cause)


def resumes_exactly(bench: Bench, config: OptimizerConfig) -> None:
    straight, resumed = _job(bench, config), _job(bench, config)
    list(descend(straight, range(1, 3), _LR))
    state = copied(straight.executor.snapshot.state())
    resumed.load({name: LazyTensor.of(tensor.numpy()) for name, tensor in state.items()})
    for job in (straight, resumed):
        list(descend(job, range(3, 5), _LR))
    cause = "A resumed run differs. Keep all state in update.states, and take the step from update.step."
    require_close(copied(resumed.executor.snapshot.state()), copied(straight.executor.snapshot.state()), cause, 0)


def phased_equals_default(bench: Bench, config: OptimizerConfig) -> None:
    cause = "execution=phased trains differently. Weights and state move between calls, so keep no reference to them."
    require_close(changes(_job(bench, config, "phased"), 3, _LR), changes(_job(bench, config), 3, _LR), cause)


def _job(bench: Bench, config: OptimizerConfig, execution: Literal["default", "phased"] = "default") -> Job:
    model = bench.host("sequence")
    head = next(head for head in bench.heads(model) if head.output_kind == "sequence")
    return bench.job(model, head, optimizer=config, execution=Execution(name=execution))


def _moved(config: OptimizerConfig, divisors: tuple[float, ...] = (1, 1, 1), rows: int = 8) -> dict[str, Tensor]:
    """How far three steps move a matrix that is handed over `rows` at a time, with gradients `divisors` too large."""
    optimizer, (start, *grads) = config.build(), torch.randn(4, 8, 16, generator=torch.Generator().manual_seed(0))
    weight = start.clone()
    parts = weight.split(rows)
    states = [optimizer.initial_state(part, True) for part in parts]
    for step, (grad, divisor) in enumerate(zip(grads, divisors, strict=True), 1):
        scaled = (grad * divisor).split(rows)
        optimizer.apply(Update(parts, scaled, torch.tensor(float(divisor)), states, step, 0.1, 0.01, hidden=True))
    return {"weight": weight - start}


CHECKS = [lowers_the_loss, obeys_clipping, is_elementwise_as_declared, resumes_exactly, phased_equals_default]
