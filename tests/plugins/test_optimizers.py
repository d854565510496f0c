"""The update rules against torch.optim, and against their papers' formulas where torch has none."""

import pytest
import torch
from safetensors.torch import load_file

from support import REGISTRY, config, reference, run_train
from zoo.api import OptimizerConfig
from zoo.nn import Update

SHAPES = [(12, 7), (5, 9), (6,)]
LR, DECAY, DIVISOR = 0.05, 0.3, 2.5


def drawn(seed, shapes, scale=1.0):
    generator = torch.Generator().manual_seed(seed)
    return [scale * torch.randn(shape, generator=generator) for shape in shapes]


def ours(overrides, shapes=SHAPES, hidden=False):
    """The weights after five steps."""
    rule, weights = config(*overrides.split()).optimizer.build(), drawn(0, shapes)
    states = [rule.initial_state(weight, hidden) for weight in weights]
    for step in range(1, 6):
        grads = drawn(step, shapes, DIVISOR / step**2)
        rule.apply(Update(weights, grads, torch.tensor(DIVISOR), states, step, LR, DECAY, hidden))
    return weights


def torchs(cls, shapes=SHAPES, lr=LR, **options):
    weights = drawn(0, shapes)
    optimizer = cls(weights, lr=lr, weight_decay=DECAY, **options)
    for step in range(1, 6):
        for weight, grad in zip(weights, drawn(step, shapes, DIVISOR / step**2), strict=True):
            weight.grad = grad / DIVISOR
        optimizer.step()
    return weights


@pytest.mark.parametrize(
    ("overrides", "cls", "options"),
    [
        ("optimizer=adamw optimizer.eps=0.1", torch.optim.AdamW, {"eps": 0.1}),
        (
            "optimizer.amsgrad=true optimizer.betas=[0.8,0.5]",
            torch.optim.AdamW,
            {"amsgrad": True, "betas": (0.8, 0.5)},
        ),
        ("optimizer=adam", torch.optim.Adam, {}),
        ("optimizer=adafactor", torch.optim.Adafactor, {}),
        (
            "optimizer=adafactor optimizer.d=1.5 optimizer.beta2_decay=-0.5 optimizer.eps=[0.1,2]",
            torch.optim.Adafactor,
            {"d": 1.5, "beta2_decay": -0.5, "eps": (0.1, 2)},
        ),
        ("optimizer=muon optimizer.adamw_lr_ratio=0.5", torch.optim.AdamW, {"lr": LR / 2}),
    ],
)
def test_rules_equal_torchs(overrides, cls, options):
    torch.testing.assert_close(ours(overrides), torchs(cls, **options))


@pytest.mark.parametrize(
    ("overrides", "options"),
    [
        ("", {"adjust_lr_fn": "match_rms_adamw"}),
        (
            "optimizer.adjust_lr_fn=original optimizer.nesterov=false optimizer.momentum=0.5 optimizer.ns_steps=3",
            {"nesterov": False, "momentum": 0.5, "ns_steps": 3},
        ),
    ],
)
def test_muon_on_hidden_matrices_equals_torchs(overrides, options):
    matrices = SHAPES[:2]
    expected = torchs(torch.optim.Muon, matrices, **options)
    torch.testing.assert_close(ours(f"optimizer=muon {overrides}", matrices, hidden=True), expected)


@pytest.mark.parametrize("corrects", [True, False])
def test_adamw_with_eps_before_the_correction(corrects):
    [weight], mean, square = drawn(0, [(9,)]), 0, 0
    for step in range(1, 6):
        [grad] = drawn(step, [(9,)], 1 / step**2)
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        correction = (1 - 0.999**step) ** 0.5 / (1 - 0.9**step) if corrects else 1
        weight = weight - LR * (correction * mean / (square.sqrt() + 0.01) + DECAY * weight)
    overrides = f"optimizer.eps=0.01 optimizer.eps_before_correction=true optimizer.bias_correction={corrects}"
    torch.testing.assert_close(ours(overrides, [(9,)]), [weight])


def test_lion():
    [weight], mean = drawn(0, [(99,)]), 0
    for step in range(1, 6):
        [grad] = drawn(step, [(99,)], 1 / step**2)
        weight = weight - LR * ((0.9 * mean + 0.1 * grad).sign() + DECAY * weight)
        mean = 0.99 * mean + 0.01 * grad
    torch.testing.assert_close(ours("optimizer=lion", [(99,)]), [weight])


@pytest.mark.parametrize("entry", REGISTRY.records(OptimizerConfig), ids=lambda entry: entry.name)
def test_state_can_be_planned(entry):
    rule = entry.build()
    for shape, hidden in [((4, 3), True), ((4, 3), False), ((4,), False)]:
        for tensor in rule.initial_state(torch.empty(shape, device="meta"), hidden).values():
            assert tensor.is_meta and tensor.dtype == torch.float32
            assert tensor.shape == shape or not rule.elementwise


@pytest.mark.parametrize("name", ["adam", "adafactor", "lion", "muon"])
def test_a_model_learns(name):
    rate = {"adafactor": 0.1, "lion": 1e-3}.get(name, 1e-2)
    overrides = f"optimizer={name} optimizer.lr={rate} train.max_steps=20 train.batch_size=8 data.max_length=16"
    result = run_train("model=llama-tiny", "model.vocab_size=32", "head=lm", "data=synthetic", *overrides.split())
    assert result.metrics["loss"] < 2.8  # Guessing gives 3.47.


def test_muon_orthogonalises_only_the_blocks_matrices():
    before = reference("llama", "lm").state_dict()
    overrides = "optimizer=muon optimizer.lr=0.01 optimizer.weight_decay=0 schedule.warmup_ratio=0 train.max_steps=1"
    run_train("checkpoint=reference", "data=synthetic", "data.max_length=32", *overrides.split())
    for name, after in load_file("out/model/model.safetensors").items():
        change = after - before[name]
        # Adam's first step moves each value by the rate, or not at all.
        like_adam = change.abs().max().item() == pytest.approx(0.01, rel=1e-3)
        assert like_adam != name.endswith("_proj.weight"), name
