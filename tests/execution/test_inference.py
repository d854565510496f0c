"""Weights that are laid out for inference, in floats and in 8-bit integers."""

import json
import os

import pytest
import torch

import support
import zoo
from support import assert_close, inputs, job, reference, write_rows
from zoo_plugins.backends.cpu.choices import Choices
from zoo_plugins.backends.cpu.integers import quantised

pytestmark = pytest.mark.skipif(not torch.cpu.get_capabilities().get("avx2"), reason="needs x86-64")
has_bf16 = torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
BF16 = pytest.param(True, marks=pytest.mark.skipif(not has_bf16, reason="needs bf16 in oneDNN"))


def with_onednn(monkeypatch, bf16):
    monkeypatch.setattr(Choices, "for_this_machine", lambda: Choices({"forward": "onednn"}, "onednn", "onednn", bf16))


def scored(*overrides):
    return job("checkpoint=reference", f"data.eval={write_rows()}", *overrides, trains=False)


def error(ours, model):
    expected = torch.cat([model(**inputs(example)).logits for example in support.examples(ours)]).detach()
    return ((support.logits(ours) - expected).norm() / expected.norm()).item()


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "modernbert"])
@pytest.mark.parametrize("bf16", [False, BF16])
def test_laid_out_weights_score_like_transformers(family, bf16, monkeypatch):
    with_onednn(monkeypatch, bf16)
    model, floats, integers = reference(family), scored("precision=auto"), scored("precision=int8")
    assert error(floats, model) < (0.05 if bf16 else 1e-5)
    assert 1e-4 < error(integers, model) < 0.1
    assert integers.config.precision.mixed_precision == bf16
    for ours in (floats, integers):
        assert ours.model.blocks[0].feed_forward.up.weight.isnan().all()  # The first copy has gone.


def test_emulated_rounding_is_not_lost_to_laid_out_weights(monkeypatch):
    with_onednn(monkeypatch, bf16=False)
    model = reference("bert")
    assert error(scored("precision=cbfloat16"), model) > 1e-4
    assert error(scored("precision.boundary_casting=true"), model) > 1e-5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_each_token_and_each_row_of_the_weight_has_its_own_scale(dtype):
    torch.manual_seed(0)
    x, weight = (torch.randn(rows, 96) * torch.logspace(-6, 3, rows)[:, None] for rows in (50, 40))
    x, weight = x.to(dtype), weight.to(dtype)
    forward = quantised(weight).forward
    sizes = x.double().norm(dim=1)[:, None] * weight.double().norm(dim=1)
    assert_close(forward(x, weight, None) / sizes, x.double() @ weight.double().T / sizes, 0.01)
    assert_close(forward(x[7:12], weight, None), forward(x, weight, None)[7:12], 0)
    for few in (slice(0), slice(7, 8), slice(30, 33)):
        assert_close(forward(x[few], weight, None) / sizes[few], x[few].double() @ weight.double().T / sizes[few], 0.01)
    assert_close(forward(0 * x, weight, weight[:, 0]), weight[:, 0].expand(50, -1), 0)
    assert forward(x * torch.nan, weight, None).isnan().all()


def test_one_very_large_input_does_not_drown_the_others():
    torch.manual_seed(0)
    x, weight = torch.randn(50, 256), torch.randn(40, 256)
    x[:, 5], weight[:, 5] = 100, 0
    # Unmixed, the others would be rounded to steps of 0.8, which is an error of 23%.
    assert (quantised(weight).forward(x, weight, None) - x @ weight.T).norm() < 0.15 * (x @ weight.T).norm()


def test_int8_does_not_overflow_without_vnni():
    code = """
import torch
from zoo_plugins.backends.cpu.integers import quantised
x = torch.eye(32)[:1].repeat(32, 8)  # Mixing makes every code the largest.
print(quantised(x).forward(x, x, None).aminmax()[0].item())"""
    done = support.command(code=code, env=os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"})
    assert json.loads(done.stdout) == pytest.approx(8, rel=0.02)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [(["execution=phased"], "whole weights"), (["precision.fp16_type=float16"], "goes with bf16 or fp32")],
)
def test_what_int8_refuses(overrides, message):
    reference("bert")
    with pytest.raises(zoo.ZooError, match=message):
        scored("precision=int8", *overrides)
    with pytest.raises(zoo.ZooError, match="cannot train"):
        job("checkpoint=reference", f"data.train={write_rows()}", "precision=int8")


def test_the_config_of_an_int8_run_repeats_it_or_yields_to_another_precision():
    reference("bert")
    first = support.run_eval("checkpoint=reference", f"data.eval={write_rows()}", "precision=int8")
    assert zoo.load("reference", "recipe=evaluated/config.yaml").evaluate("rows.jsonl") == first.metrics
    assert job("recipe=evaluated/config.yaml", "precision=fp32", trains=False).config.precision.name == "fp32"
