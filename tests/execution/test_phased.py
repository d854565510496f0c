"""What phased execution holds, moves and leaves behind, and the table that drives it."""

import errno
import os
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import support
from support import job, reference, run_train, write_rows
from zoo.errors import ZooError
from zoo.execution.table import IO, GraphConf
from zoo_plugins.backends.cpu.backend import CpuBackend

TINY = "model=gpt2-tiny", "head=lm", "data=synthetic", "data.max_length=8", "data.train_rows=8", "data.eval_rows=2"


def test_the_table_for_gpt2_on_mnli_is_the_references():
    reference("gpt2", "lm", num_hidden_layers=3)
    rows = write_rows([{"premise": "a", "hypothesis": "b", "label": "neutral"}])
    table = job("recipe=gpt2-mnli", "checkpoint=reference", f"data.train={rows}", "execution=phased").placement.table
    remote = {"remote_buffer_fwd": True, "remote_buffer_bwd": True, "remote_buffer_optim": True}
    tables = "transformer.wte.weight", "transformer.wpe.weight"
    head = "transformer.ln_f.weight", "transformer.ln_f.bias", "score.weight", "score.bias"
    assert [layer.graph_config for layer in table] == [
        GraphConf(tables, grads_provided=("*",), **remote | {"remote_buffer_bwd": False}),
        GraphConf(("*",), grads_provided=("*",), grads_required=("x",), **remote),
        GraphConf(head, grads_provided=("loss_output",), grads_required=("x",), **remote),
    ]
    first, block, last = (layer.phase_config for layer in table)
    assert [(phase.rows, phase.fwd_only) for phase in (first, block, last)] == [(1, False), (3, False), (1, True)]
    x, dx = ([IO("buffer", name, row) for row in range(4)] for name in ("x", "dx"))

    def wiring(phase):
        return [
            list(ios.values()) for ios in (phase.fwd_inputs, phase.fwd_outputs, phase.bwd_inputs, phase.bwd_outputs)
        ]

    seed, (words, length, labels, loss, logits) = (
        IO("seed", "seed"),
        (IO("stream", name) for name in ("words", "unpadded_length", "labels", "loss", "logits")),
    )
    assert wiring(first) == [[words, seed], [x[0]], [dx[0]], []]
    assert wiring(block) == [[x[0], seed], [x[1]], [dx[1], x[0]], [dx[0]]]
    assert wiring(last) == [[x[3], length, labels, seed], [loss, dx[3], logits], [], []]


@pytest.mark.parametrize("mode", ["default", "phased"])
def test_the_table_decides_what_trains(mode):
    reference("gpt2", "lm", num_hidden_layers=3)
    layers = "embeddings.accumulate=[]", "blocks.accumulate=['*.mlp.*']", "block0.accumulate=[]"
    run_train(
        "checkpoint=reference",
        f"data.train={write_rows()}",
        "schedule.warmup_ratio=0",
        f"execution={mode}",
        *(f"execution.layers.{layer}" for layer in layers),
    )
    before, after = support.weights("reference"), support.weights()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed == {name for name in before if "ln_f" in name or "1.mlp" in name or "2.mlp" in name}


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("layers.blok1.accumulate=[]", "Did you mean 'block1'"),
        ("layers.head.accumulate=[pooler]", "'pooler' matches nothing.*transformer.ln_f.weight"),
        ("layers.head.remote_buffer_fwd=true", "need execution=phased"),
        ("store=disk", "needs execution=phased"),
        ("vocab_steps=9999", "more than the table's 512 rows"),
    ],
)
def test_mistakes_are_named(override, message):
    with pytest.raises(ZooError, match=message):
        job(*TINY, f"execution.{override}").load()


@pytest.mark.parametrize("store", ["memory", "disk"])
def test_weight_traffic_does_not_grow_with_accumulation(store, monkeypatch):
    def traffic(rows):
        ours = job(*TINY, "execution=phased", f"execution.store={store}", f"execution.micro_batch_size={rows}")
        executor, moved = ours.executor, []
        executor.snapshot.parameters()["norm.bias"].read()
        with monkeypatch.context() as patch:
            patch.setattr(CpuBackend, "to_device", lambda self, tensor: moved.append(tuple(tensor.shape)) or tensor)
            executor.backward(support.batches(ours), 1)
            executor.update(ours.optimizer, 1, lr=0.1, weight_decay=0, grad_divisor=1)
        return moved.count((192, 64)), moved.count((512, 64))

    # Each block's weights come for the forward pass, the backward pass and the update, and its gradient once.
    assert traffic(1) == traffic(8) == (2 * 4, 5)


def test_only_the_running_stage_has_its_weights():
    ours, present = job(*TINY, "execution=phased", "model.num_layers=3"), []
    blocks = ours.executor and ours.model.blocks
    for block in blocks:
        block.register_forward_hook(
            lambda *_: present.append([not b.attention.qkv.weight.isnan().any() for b in blocks])
        )
    support.gradients(ours)
    assert [row.index(True) for row in present] == [0, 1, 2, 2, 1, 0]
    assert all(sum(row) == 1 for row in present)


def test_no_scratch_file_is_left():
    Path("scratch").mkdir()
    run_train(*TINY, "execution=phased", "execution.store=disk", "execution.store_dir=scratch")
    assert Path("out/model").is_dir()
    assert not list(Path("scratch").iterdir())


@pytest.mark.skipif(not hasattr(os, "posix_fallocate"), reason="space cannot be reserved here")
def test_a_full_disk_is_found_before_the_first_step(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(ZooError, match=r"No space left.*execution\.store_dir"):
        job(*TINY, "execution=phased", "execution.store=disk").load()


class NewTensors(TorchDispatchMode):
    """Counts the operations that make a new dense tensor with one of these shapes."""

    def __init__(self, shapes):
        super().__init__()
        self.shapes, self.count = shapes, 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        made = isinstance(result, torch.Tensor) and not result.is_sparse and not function._schema.returns[0].alias_info
        self.count += made and tuple(result.shape) in self.shapes
        return result


@pytest.mark.parametrize("slices", [1, 4])
@pytest.mark.parametrize("optimizer", [None, "sgd", "lamb"])
def test_the_tied_gather_adds_its_rows_into_the_projections_gradient(optimizer, slices):
    model = reference("bert", "mlm", vocab_size=280)
    settings = (
        "checkpoint=reference",
        "model.dropout=0",
        f"execution.vocab_steps={slices}",
        f"optimizer={optimizer or 'sgd'}",
    )
    ours = job(*settings, f"data.{'train' if optimizer else 'eval'}={write_rows()}", trains=bool(optimizer))
    executor, batches = ours.executor, support.batches(ours)
    [table] = [weight for weight in executor.weights.values() if weight.shape == (280, 32)]
    assert [piece.shape for piece in table.pieces] == [(280 // slices, 32)] * slices

    with NewTensors({(280, 32), (280 // slices, 32)}) as tensors:
        loss = executor.backward(batches, 1).terms["mlm"] if optimizer else executor.evaluate(batches)[0].losses["mlm"]
    if optimizer:
        # With no gradient from the lookup, just as many tables are made.
        unfed = job(*settings, "data.train=rows.jsonl", "model.update_embedding_dict=false").executor
        with NewTensors(tensors.shapes) as by_projection:
            unfed.backward(batches, 1)
    assert tensors.count == (by_projection.count if optimizer else 0)
    expected = support.reference_loss(model, "mlm", batches)
    assert loss / (1 if optimizer else batches[0].counts["mlm"]) == pytest.approx(expected.item(), rel=1e-5)
    if optimizer:
        expected.backward()
        words = model.get_input_embeddings().weight
        executor.update(ours.optimizer, 1, lr=0.1, weight_decay=0, grad_divisor=1)
        direction = words.grad / (words.grad.abs() + 1e-6)
        step = words.grad / 64 if optimizer == "sgd" else direction * words.norm() / direction.norm()
        support.assert_close(table.read("master"), (words - 0.1 * step).detach(), 1e-4)
