from pathlib import Path

import pytest
import torch
import transformers
from torch.optim import lr_scheduler as lr

from support import config
from zoo.config.recipes import recipe_text
from zoo.errors import ZooError


@pytest.mark.parametrize(
    ("name", "theirs"), [("linear", "linear"), ("cosine", "cosine"), ("constant", "constant_with_warmup")]
)
@pytest.mark.parametrize(("override", "warmup"), [("schedule.warmup_ratio=0.2", 6), ("schedule.warmup_steps=0", 0)])
def test_schedules_equal_those_of_transformers(name, theirs, override, warmup):
    ours = config(f"schedule={name}", override).schedule
    [factor] = transformers.get_scheduler(theirs, torch.optim.SGD([torch.zeros(1)]), warmup, 30).lr_lambdas
    assert [ours.factor(done, 30) for done in range(30)] == pytest.approx([factor(done) for done in range(30)])


def rates(overrides, total=30):
    schedule = config("schedule.warmup_ratio=0", *overrides.split()).schedule
    return [schedule.rate(2, done, total) for done in range(total)]


def torch_rates(make, total=30):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=2)
    scheduler, values = make(optimizer), []
    for _ in range(total):
        values.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        scheduler.step()
    return values


@pytest.mark.parametrize(
    ("overrides", "make"),
    [
        ("schedule.start=0.25 schedule.end=0.75 schedule.total_iters=9", lambda o: lr.LinearLR(o, 0.25, 0.75, 9)),
        ("schedule=polynomial schedule.power=3 schedule.total_iters=20", lambda o: lr.PolynomialLR(o, 20, 3)),
        ("schedule=step schedule.step_size=7 schedule.gamma=0.5", lambda o: lr.StepLR(o, 7, 0.5)),
        ("schedule=multistep schedule.milestones=[3,20]", lambda o: lr.MultiStepLR(o, [3, 20])),
        (
            "schedule=piecewise schedule.milestones=[3,20] schedule.shares=[1,0.1,0.01]",
            lambda o: lr.MultiStepLR(o, [3, 20]),
        ),
        ("schedule=multiplicative schedule.coefficient=0.9", lambda o: lr.ExponentialLR(o, 0.9)),
        ("schedule=exponential schedule.total_iters=10", lambda o: lr.ExponentialLR(o, 0.1**0.1)),
        ("schedule=exponential schedule.total_iters=10 schedule.staircase=true", lambda o: lr.StepLR(o, 10)),
        (
            "schedule=cosine_annealing schedule.half_period=8 schedule.end=0.1",
            lambda o: lr.CosineAnnealingLR(o, 8, 0.2),
        ),
        (
            "schedule=sequence schedule.pieces=[{name:linear,start:0.1,end:1,total_iters:5},{name:cosine}]",
            lambda o: lr.SequentialLR(o, [lr.LinearLR(o, 0.1, 1, 5), lr.CosineAnnealingLR(o, 25)], [5]),
        ),
        (
            "schedule=chained schedule.pieces=[{name:step,step_size:9},{name:multiplicative,coefficient:0.9}]",
            lambda o: lr.ChainedScheduler([lr.StepLR(o, 9), lr.ExponentialLR(o, 0.9)]),
        ),
    ],
)
def test_schedules_equal_those_of_torch(overrides, make):
    assert rates(overrides) == pytest.approx(torch_rates(make))


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("schedule=inverse_sqrt schedule.hold_steps=2", [2, 2, 2, (8 / 3) ** 0.5, 2**0.5]),
        ("schedule=inverse_time schedule.decay_rate=5 schedule.step_exponent=2", [2, 1, 2 / 5, 2 / 10, 2 / 17]),
        ("schedule=inverse_time schedule.total_iters=2 schedule.staircase=true", [2, 2, 0.2, 0.2, 2 / 19]),
        ("schedule.total_iters=2 schedule.cycle=true", [2, 1, 1, 0.5, 2 / 3]),
        ("schedule=cosine schedule.total_iters=2 schedule.end=0.5", [2, 1.5, 1, 1, 1]),
    ],
)
def test_values_worked_out_from_the_formulas(overrides, expected):
    assert rates(overrides, 5) == pytest.approx(expected)


def test_a_sequence_survives_the_written_config():
    composed = config("schedule=sequence", "schedule.pieces=[{name:constant,total_iters:2},{name:step,gamma:0.3}]")
    Path("again.yaml").write_text(recipe_text(composed.as_dict()))
    assert config("recipe=again.yaml").schedule == composed.schedule


@pytest.mark.parametrize(
    ("pieces", "message"),
    [
        ("[]", "schedule.pieces needs a list"),
        ("[{name:cosin}]", "Did you mean 'cosine'"),
        ("[{name:linear},{name:cosine}]", "every piece but the last needs total_iters"),
        ("[{name:linear,ned:1}]", "Did you mean 'schedule.pieces.0.end'"),
    ],
)
def test_a_mistaken_sequence_is_refused(pieces, message):
    with pytest.raises(ZooError, match=message):
        config("schedule=sequence", f"schedule.pieces={pieces}")
