"""CUDA's tuned path. What can be tried without a GPU runs on stand-ins, and the rest skips."""

from contextlib import contextmanager
from functools import partial
from itertools import pairwise

import pytest
import torch
from torch.nn import functional

import support
from support import REGISTRY, assert_close, job, reference, rows_for, write_rows
from zoo.api import BackendConfig
from zoo.testing import devices
from zoo.testing.parts import PlainBackend
from zoo_plugins.backends.cpu import Cpu
from zoo_plugins.backends.cuda.flash import with_flash

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
HEADS = [("bert", "classify"), ("bert", "qa"), ("modernbert", "mlm"), ("bert", "tag"), ("gpt2", "lm"), ("qwen3", "sft")]


def training(family, head, *overrides):
    reference(family, head)
    return job("checkpoint=reference", f"head={head}", f"data.train={write_rows(rows_for(head))}", *overrides)


def step(ours, number):
    gradient = ours.executor.backward(support.batches(ours), number)
    ours.executor.update(ours.optimizer, number, lr=1e-3, weight_decay=0.1, grad_divisor=gradient.divisor(1.0))
    return gradient


def with_backend(monkeypatch, **changes):
    monkeypatch.setattr(Cpu, "build", lambda self: type("Changed", (PlainBackend,), changes)())


@pytest.mark.parametrize(("family", "head"), HEADS)
def test_a_step_reads_nothing_from_the_device(family, head, monkeypatch):
    """Tensors on the meta device have no values, so any attempt to read one fails."""
    with_backend(monkeypatch, device=torch.device("meta"), to_device=lambda self, tensor: tensor.to("meta"))
    gradient = step(training(family, head, "execution.micro_batch_size=4"), 1)
    with pytest.raises(NotImplementedError, match="meta"):
        gradient.norm  # noqa: B018


def flash_by_definition(operator, q, k, v, query_bounds, key_bounds, *rest, scale, window_size_left, window_size_right):
    """The operator's contract, from torch.nn.attention.varlen. On the meta device the real one checks the arguments."""
    window = {"window_size_left": window_size_left, "window_size_right": window_size_right}
    operator(*(x.detach().to("meta") for x in (q, k, v, query_bounds, key_bounds)), *rest, scale=scale, **window)
    longest_query, longest_key, _, causal, _ = rest
    assert query_bounds.dtype == torch.int32
    assert query_bounds.equal(key_bounds)
    assert longest_query == longest_key == query_bounds.diff().max()
    rows = []
    for start, end in pairwise(query_bounds.tolist()):
        left, right = (end if size < 0 else size for size in (window_size_left, 0 if causal else window_size_right))
        seen = torch.ones(end - start, end - start).tril(right).triu(-left).bool()
        own = (x[start:end].transpose(0, 1).float() for x in (q, k, v))
        rows.append(functional.scaled_dot_product_attention(*own, seen, scale=scale, enable_gqa=True).transpose(0, 1))
    return [torch.cat(rows).to(q.dtype)]


@pytest.mark.parametrize("family", ["bert", "modernbert", "mistral", "gpt2"])
def test_flash_attention_is_told_the_rows_and_the_window(family, monkeypatch):
    settings = family, "classify", "model.dropout=0", "precision=bf16"
    _, norm, expected = support.gradients(training(*settings[:3]))
    calls, operator = [], partial(flash_by_definition, torch.ops.aten._flash_attention_forward)
    monkeypatch.setattr(
        torch.ops.aten, "_flash_attention_forward", lambda *a, **k: calls.append(1) or operator(*a, **k)
    )
    with_backend(monkeypatch, attention=lambda self: with_flash(PlainBackend.attention(self)))
    found = support.gradients(training(*settings))[2]
    assert calls
    assert torch.nn.utils.get_total_norm([found[name] - expected[name] for name in expected]) < 0.08 * norm


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_blocks_compile_to_one_graph_for_every_layer_and_length(family, monkeypatch):
    settings = family, "tag", "model.dropout=0", "execution.micro_batch_size=3"
    expected, graphs = support.gradients(training(*settings))[2], []

    def compiler(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    with_backend(
        monkeypatch, compiled=staticmethod(partial(torch.compile, backend=compiler, fullgraph=True, dynamic=True))
    )
    assert_close(support.gradients(training(*settings))[2], expected)
    assert 0 < len(graphs) <= 2  # torch keeps a graph of its own for a single token.


@contextmanager
def no_synchronisation():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@needs_gpu
@pytest.mark.parametrize(("family", "head"), HEADS)
def test_the_host_does_not_wait_for_the_gpu_within_a_step(family, head):
    ours = training(family, head, "backend=cuda", "precision=auto")
    first = step(ours, 1)
    with no_synchronisation():
        second = step(ours, 2)
    assert first.terms != second.terms


@needs_gpu
@pytest.mark.parametrize("check", [devices.products_match, *devices.KERNEL_CHECKS])
def test_the_gpu_conforms(check):
    check(None, REGISTRY.get(BackendConfig, "cuda", "backend"))


@needs_gpu
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_compiled_blocks_give_the_same_gradients_with_dropout_and_recomputation(family):
    settings = family, "classify", "backend=cuda", "model.dropout=0.1", "execution.recompute=true"
    expected = support.gradients(training(*settings))[2]
    assert_close(support.gradients(training(*settings, "backend.compile=true"))[2], expected, 1e-3)
