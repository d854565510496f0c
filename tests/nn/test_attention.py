import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch.nn import functional

from support import REGISTRY, assert_close
from zoo.api import AttentionConfig, BackendConfig
from zoo.data import Example
from zoo.nn import AttentionOptions, Packed, plain_attention

BACKEND = REGISTRY.get(BackendConfig, "cpu", "backend").build()


@pytest.mark.parametrize("config", REGISTRY.records(AttentionConfig), ids=lambda config: config.name)
# A rate that rounds to zero takes the path for dropout, and drops nothing.
@pytest.mark.parametrize("rate", [0, 1e-9])
@given(
    lengths=st.lists(st.integers(1, 40), min_size=1, max_size=7),
    causal=st.booleans(),
    share=st.sampled_from([0.1, 0.6, None]),
)
@example(lengths=[300, 257, 3], causal=True, share=None)
@example(lengths=[8, 8], causal=False, share=None)
def test_kernels_equal_attention_on_each_row_alone(config, rate, lengths, causal, share):
    torch.manual_seed(0)
    batch = Packed.of([Example(np.zeros(length, int)) for length in lengths])
    if share:
        chosen = np.random.default_rng(0).random(sum(lengths)) < share
        chosen[-1] = True
        batch = batch.wanting([np.flatnonzero(row) for row in np.split(chosen, batch.starts[1:])]).final
    q, k, v = tensors = [torch.randn(sum(lengths), 2, 4, requires_grad=True) for _ in range(3)]
    actual = config.build(BACKEND)(batch.narrow(q), k, v, batch, AttentionOptions(causal, 0.7, rate))
    rows = zip(*(x.transpose(0, 1).split(lengths, 1) for x in tensors), strict=True)
    alone = [functional.scaled_dot_product_attention(*row, is_causal=causal, scale=0.7) for row in rows]
    expected = batch.narrow(torch.cat(alone, 1).transpose(0, 1))
    assert_close(actual, expected, 1e-5)
    grad = torch.randn_like(expected)
    assert_close(torch.autograd.grad(actual, tensors, grad), torch.autograd.grad(expected, tensors, grad), 2e-5)


@pytest.mark.parametrize("config", REGISTRY.records(AttentionConfig), ids=lambda config: config.name)
def test_dropout_falls_on_the_probabilities(config):
    torch.manual_seed(0)
    batch, zeros = Packed.of([Example(np.zeros(200, int))]), torch.zeros(200, 1, 200)
    probabilities = config.build(BACKEND)(
        zeros, zeros, torch.eye(200)[:, None], batch, AttentionOptions(True, 1, 0.25)
    )[:, 0]
    seen = torch.ones(200, 200).tril().bool()
    scaled = probabilities * torch.arange(1, 201)[:, None] * 0.75
    assert not scaled[~seen].any()
    assert_close(scaled, scaled.round())
    assert scaled[seen].mean().item() == pytest.approx(0.75, abs=0.01)


def test_gradients_follow_the_dropout_mask():
    q, k, v = tensors = [torch.randn(1, heads, 5, 3, dtype=torch.float64, requires_grad=True) for heads in (4, 2, 2)]

    def attend(q, k, v):
        torch.manual_seed(0)
        return plain_attention(q, k, v, None, AttentionOptions(False, 0.7, 0.4))

    assert torch.autograd.gradcheck(attend, tensors)
    assert not torch.allclose(attend(q, k, v), plain_attention(q, k, v, None, AttentionOptions(False, 0.7, 0)))
