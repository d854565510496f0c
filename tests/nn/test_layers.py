import pytest
import torch
from torch import nn
from torch.nn import functional

from support import assert_close
from zoo.nn import Linear, Products, VocabularyReadout, drop, vocabulary
from zoo_plugins.backends.cpu.choices import Choices
from zoo_plugins.backends.cpu.products import NATIVE_BF16, ONEDNN, by_slabs, widened, with_few_rows

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize(
    ("products", "dtype", "tolerance"),
    [
        pytest.param(ONEDNN, torch.float32, 1e-5, marks=needs_onednn),
        (with_few_rows(Products(), by_slabs), torch.float32, 1e-5),
        (Products(), torch.bfloat16, 0.02),
        (widened(Products()), torch.bfloat16, 0.02),
    ],
)
def test_products_agree_with_float64(products, dtype, tolerance, rows, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)
    layer = Linear(24, 24, std=1).to(dtype)
    layer.products = products
    x, grad = torch.randn(rows, 24, dtype=dtype, requires_grad=True), torch.randn(rows, 24, dtype=dtype)
    ours = [x, nn.init.normal_(layer.weight), nn.init.normal_(layer.bias)]
    exact = [tensor.detach().double().requires_grad_() for tensor in ours]
    actual, expected = layer(x), functional.linear(*exact)
    results = [actual, *torch.autograd.grad(actual, ours, grad)]
    assert_close(
        [r.double() for r in results], [expected, *torch.autograd.grad(expected, exact, grad.double())], tolerance
    )


def test_a_sum_over_a_whole_vocabulary_is_right_in_parts():
    grad, weight = torch.randn(3, 20_001).bfloat16(), torch.randn(20_001, 8).bfloat16()
    assert_close(NATIVE_BF16.input_grad(grad, weight).double() / 141, grad.double() @ weight.double() / 141, 0.02)


def test_the_choice_of_products_is_measured_once_and_then_kept(monkeypatch, tmp_path):
    monkeypatch.setattr("zoo_plugins.backends.cpu.choices.user_cache_path", lambda name: tmp_path / name)
    first = Choices.for_this_machine()
    monkeypatch.setattr(Choices, "measured", None)
    assert Choices.for_this_machine() == first


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_dropout_is_unbiased_and_independent(rate, dtype):
    x = torch.ones(999, 201, dtype=dtype, requires_grad=True)
    y = drop(x, rate)
    kept = (y != 0).float().flatten()
    assert kept.mean().item() == pytest.approx(1 - rate, abs=0.005)
    assert y.float().mean().item() == pytest.approx(1, abs=0.01)
    for other in (kept.roll(1), kept.roll(4), (drop(x, rate) != 0).float().flatten()):
        assert abs(torch.corrcoef(torch.stack([kept, other]))[0, 1]) < 0.01
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


@pytest.mark.parametrize("rate", [0.001, 0.1])
def test_the_dropout_rate_is_exact_on_average(rate):
    dropped = torch.stack([drop(torch.ones(4096), rate) == 0 for _ in range(1000)])
    assert dropped.float().mean().item() == pytest.approx(rate, abs=4e-4)


def test_the_initial_values_are_a_normal_cut_at_two_deviations():
    layer = Linear(400, 400, std=0.02)
    layer.reset_parameters()
    expected = nn.init.trunc_normal_(torch.empty(160_000), std=0.02, a=-0.04, b=0.04)
    quantiles = torch.linspace(0, 1, 21)
    assert_close(layer.weight.data.flatten().quantile(quantiles), expected.quantile(quantiles), 4e-4)


def test_the_chunked_loss_equals_cross_entropy(monkeypatch):
    monkeypatch.setattr(vocabulary, "_CHUNK_VALUES", 500)
    monkeypatch.setattr(vocabulary, "_SLICE_VALUES", 120)
    table, x = nn.Parameter(torch.randn(50, 8)), torch.randn(33, 8, requires_grad=True)
    targets = torch.randint(50, (33,))
    actual = VocabularyReadout(table, std=1).loss(x, targets)[0] / 7
    expected = functional.cross_entropy(x @ table.T, targets, reduction="sum") / 7
    assert_close(
        [actual, *torch.autograd.grad(actual, [x, table])], [expected, *torch.autograd.grad(expected, [x, table])], 1e-5
    )


def test_a_target_too_unlikely_for_fp32_has_a_finite_loss():
    readout = VocabularyReadout(nn.Parameter(torch.tensor([[100.0], [-100.0]])), std=1)
    assert readout.loss(torch.ones(1, 1), torch.tensor([1]))[0].item() == 200


def test_bf16_is_not_hurt_by_an_offset_that_all_rows_of_the_table_share():
    table, x, targets = nn.Parameter(torch.randn(50, 8) + 300), torch.randn(64, 8), torch.randint(50, (64,))
    readout = VocabularyReadout(table, std=1)
    readout.compute_type = torch.bfloat16
    expected = functional.cross_entropy(x.double() @ table.double().T, targets, reduction="sum")
    assert readout.loss(x, targets)[0].item() == pytest.approx(expected.item(), rel=0.003)
