"""The 16-bit types, loss scaling, and the softmax's precision."""

from fractions import Fraction
from itertools import pairwise
from pathlib import Path

import pytest
import torch
from hypothesis import example, given, strategies

import support
from support import assert_close, job, read_rows, reference, run_train, write_rows
from zoo.errors import ZooError
from zoo.execution.rounding import to_cbfloat16

TINY = "model=gpt2-tiny", "head=lm", "data=synthetic", "data.max_length=8", "data.train_rows=8", "data.eval_rows=2"


@given(strategies.floats(-(2.0**33), 2.0**33, width=32) | strategies.floats(-(2.0**-28), 2.0**-28, width=32))
@example(1 + 2**-10)
@example(1 + 3 * 2**-10)
@example(2.0**32 - 2**21)
@example(2.0**32 - 2**22)
@example(2.0**-40)
def test_cbfloat16_has_six_exponent_and_nine_mantissa_bits(value):
    exponent = max([-30, *(power for power in range(-30, 34) if Fraction(2) ** power <= abs(value))])
    step = Fraction(2) ** (exponent - 9)
    nearest = float(round(Fraction(value) / step) * step)
    assert to_cbfloat16(torch.tensor(value)).item() == (nearest if abs(nearest) < 2**32 else value * float("inf"))


@pytest.mark.parametrize(
    ("overrides", "name", "softmax_fp32", "scale"),
    [
        ("precision=bf16", "bf16", True, 1),
        ("precision=bf16 attention_kernel=compatible", "bf16", False, 1),
        ("precision=bf16 attention_kernel=compatible precision.opt_level=0", "bf16", True, 1),
        ("precision=fp16 precision.opt_level=2", "fp16", False, "dynamic"),
        ("precision=auto precision.fp16_type=cbfloat16 precision.loss_scaling_factor=8", "cbfloat16", True, 8),
        ("precision=bf16 precision.mixed_precision=false", "fp32", True, 1),
        ("precision.mixed_precision=true", "bf16", True, 1),
    ],
)
def test_what_is_derived(overrides, name, softmax_fp32, scale):
    found = job(*TINY, *overrides.split()).config.precision
    assert (found.name, found.attention_softmax_fp32, found.loss_scaling_factor) == (name, softmax_fp32, scale)


def test_a_runs_config_shows_derived_values_and_yields_to_new_choices():
    run_train(*TINY, "precision=fp16", "precision.opt_level=2", "precision.initial_loss_scale=4")
    assert "attention_softmax_fp32: false" in Path("out/config.yaml").read_text()
    again = job("recipe=out/config.yaml", "precision=bf16", "precision.opt_level=1").config.precision
    assert (again.name, again.attention_softmax_fp32, again.loss_scaling_factor) == ("bf16", True, 1)


@pytest.mark.parametrize("kernel", ["default", "compatible"])
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("fp16", 0.015), ("cbfloat16", 0.03)])
def test_16_bit_gradients_are_near_transformers_and_the_softmax_flag_acts(precision, tolerance, kernel):
    model = reference("llama", "lm")
    settings = (
        "checkpoint=reference",
        f"data.train={write_rows()}",
        f"precision={precision}",
        f"attention_kernel={kernel}",
    )
    jobs = [job(*settings, f"precision.opt_level={level}") for level in (0, 2)]
    support.reference_loss(model, "lm", support.batches(jobs[0])).backward()
    errors = []
    for ours in jobs:
        grads = support.gradients(ours)[2]
        errors.append(
            max((grads[name] - grad).norm() / grad.norm() for name, grad in support.reference_gradients(model).items())
        )
    assert 1e-4 < min(errors) < max(errors) < tolerance


def test_boundary_casting_rounds_each_products_input_and_nothing_else():
    model = reference("bert")
    for layer in model.bert.encoder.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(lambda _, inputs: inputs[0].bfloat16().float())
    settings = "checkpoint=reference", f"data.eval={write_rows()}"
    ours = job(*settings, "precision.boundary_casting=true", "precision.fp16_type=bfloat16", trains=False)
    expected = torch.cat([model(**support.inputs(row)).logits for row in support.examples(ours)])
    assert_close(support.logits(ours), expected, 1e-4)
    assert (support.logits(job(*settings, trains=False)) - expected).abs().max() > 1e-3
    with pytest.raises(ZooError, match="needs fp32"):
        job(*settings, "precision=bf16", "precision.boundary_casting=true")


def test_a_static_loss_scale_cancels_out():
    for scale in (1, 1024):
        run_train(*TINY, "train.max_steps=3", "optimizer=sgd", f"precision.loss_scaling_factor={scale}", f"out={scale}")
    assert read_rows("1/metrics.jsonl") == read_rows("1024/metrics.jsonl")


def test_an_overflow_skips_the_step_holds_the_schedule_and_halves_the_scale():
    scales = "precision.initial_loss_scale=1e8", "precision.max_loss_scale=1e9", "precision.steps_per_increase=3"
    run_train(*TINY, "precision=fp16", *scales, "train.max_steps=20", "schedule.warmup_ratio=0", "optimizer.lr=1e-3")
    *rows, _ = read_rows()
    skipped = next(number for number, row in enumerate(rows) if "grad_norm" in row)
    assert skipped > 2
    assert [row["loss_scale"] for row in rows[: skipped + 1]] == [1e8 / 2**n for n in range(skipped + 1)]
    assert {row["lr"] for row in rows[: skipped + 1]} == {1e-3}
    assert any(later["loss_scale"] == 2 * row["loss_scale"] for row, later in pairwise(rows))
    assert all(weight.isfinite().all() for weight in support.weights().values())


def test_summaries_hold_norms_whole_and_by_layer():
    model = reference("gpt2", "lm")
    settings = (
        "checkpoint=reference",
        f"data.train={write_rows()}",
        "model.dropout=0",
        "precision.loss_scaling_factor=4",
    )
    run_train(*settings, "train.log_summaries=true")
    support.reference_loss(model, "lm", support.batches(job(*settings))).backward()

    def norm(tensors):
        return pytest.approx(torch.nn.utils.get_total_norm(tensors).item(), rel=1e-4)

    [row], block = read_rows(), model.transformer.h[1]
    assert row["loss_scale"] == 4
    assert row["model_wise_params_norm"] == norm(model.parameters())
    assert row["model_wise_grad_norm"] == norm(p.grad for p in model.parameters())
    assert row["per_layer_params_norm/layer_1"] == norm(block.parameters())
    assert row["per_layer_grad_norm/layer_1"] == norm(p.grad for p in block.parameters())
