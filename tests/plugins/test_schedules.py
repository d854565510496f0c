import pytest
import torch
import transformers

from support import config


@pytest.mark.parametrize(
    ("name", "theirs"), [("linear", "linear"), ("cosine", "cosine"), ("constant", "constant_with_warmup")]
)
@pytest.mark.parametrize(("override", "warmup"), [("schedule.warmup_ratio=0.2", 6), ("schedule.warmup_steps=0", 0)])
def test_schedules_equal_those_of_transformers(name, theirs, override, warmup):
    ours = config(f"schedule={name}", override).schedule
    [factor] = transformers.get_scheduler(theirs, torch.optim.SGD([torch.zeros(1)]), warmup, 30).lr_lambdas
    assert [ours.factor(done, 30) for done in range(30)] == pytest.approx([factor(done) for done in range(30)])
