"""Every way of executing a run learns what the default one does, which the parity tests tie to transformers."""

import json
from pathlib import Path

import pytest
import torch
from ranks import on_ranks

import support
from support import FAMILIES, HEADS, read_rows, reference, rows_for, run_train, write_rows

FIVE_STEPS = (
    "train.max_steps=5",
    "train.batch_size=5",
    "train.clip_norm=0.05",
    "schedule=constant",
    "schedule.warmup_ratio=0",
)
# Adam's step is the gradient's sign where that is mere rounding noise, unless epsilon covers it.
OPTIMIZERS = {
    "adamw": ("optimizer.lr=1e-2", "optimizer.eps=1e-5"),
    "sgd": ("optimizer.lr=3", "optimizer.momentum=0.5", "optimizer.weight_decay=1e-4"),
    "lamb": ("optimizer.lr=1e-2", "optimizer.eps=1e-5"),
    "adafactor": ("optimizer.lr=1e-2",),
}
PHASED, DISK = "execution=phased", "execution=phased store=disk"


def setup(family, head, optimizer="adamw", *more, **settings):
    reference(family, head, **settings)
    rows = write_rows(rows_for(head))
    data = f"data.train={rows}", f"data.eval={rows}", f"head={head}", "execution.micro_batch_size=2"
    return "checkpoint=reference", *data, *FIVE_STEPS, f"optimizer={optimizer}", *OPTIMIZERS[optimizer], *more


def assert_same(settings, *modes, ranks=1, tolerance=1e-4):
    def run_all():
        for number, mode in enumerate(modes):
            keys = [key if key.startswith("execution=") else f"execution.{key}" for key in mode.split()]
            run_train(*settings, *keys, f"out=mode{number}")

    run_train(*settings)
    on_ranks(ranks, run_all) if ranks > 1 else run_all()
    *expected_rows, _ = read_rows()
    assert all(row["grad_norm"] > 0.05 for row in expected_rows)
    before, expected = support.weights("reference"), support.weights()
    for number, mode in enumerate(modes):
        assert read_rows(f"mode{number}/metrics.jsonl")[:-1] == [
            pytest.approx(r, rel=tolerance) for r in expected_rows
        ], mode
        metrics = [json.loads(Path(out, "result.json").read_text())["metrics"] for out in (f"mode{number}", "out")]
        assert metrics[0] == pytest.approx(metrics[1], rel=10 * tolerance), mode
        actual = support.weights(f"mode{number}/model")
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            # A key's bias cannot change a softmax. Its gradient is rounding noise, which LAMB scales up.
            if not name.endswith(("key.bias", "k_lin.bias")):
                update = value - before[name] if name in before and before[name].shape == value.shape else value
                assert (actual[name] - value).norm() <= tolerance * update.norm() + 1e-6, (mode, name)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_with_dropout_on(family):
    head = "lm" if FAMILIES[family][0] else "mlm"
    assert_same(setup(family, head, "adamw", "model.dropout=0.3"), DISK, "recompute=true vocab_steps=3")


@pytest.mark.parametrize("head", HEADS)
def test_every_head_with_dropout_on(head):
    family = "gpt2" if head in ("lm", "sft") else "bert"
    assert_same(setup(family, head, "adamw", "model.dropout=0.5"), PHASED)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_kind_of_optimizer_on_sliced_and_remote_weights(optimizer, monkeypatch):
    monkeypatch.setattr("zoo_plugins.backends.cpu.backend.CpuBackend.update_size", 700)
    resident = f"{PHASED} layers.block1.remote_buffer_fwd=false layers.head.remote_buffer_bwd=false"
    resident += " layers.embeddings.remote_buffer_bwd=true layers.blocks.remote_buffer_optim=false"
    assert_same(
        setup("llama", "lm", optimizer, tie_word_embeddings=True), f"{DISK} vocab_steps=4 overlap=false", resident
    )


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_phased_in_16_bits_is_bit_equal(precision):
    assert_same(
        setup("bert", "classify", "adamw", f"precision={precision}", "precision.loss_scaling_factor=4"),
        DISK,
        tolerance=0,
    )


@pytest.mark.parametrize(
    ("family", "head", "optimizer"),
    [
        ("gpt2", "lm", "adamw"),
        ("bert", "pretraining", "lamb"),
        ("qwen3", "sft", "sgd"),
        ("modernbert", "embed", "adamw"),
        ("llama", "tag", "adafactor"),
    ],
)
def test_two_ranks(family, head, optimizer):
    modes = [
        "data_parallel=2",
        "data_parallel=2 shard=true",
        "data_parallel=2 shard=true shard_threshold=99 recompute=true",
    ]
    modes += ["tensor_parallel=2", f"{DISK} tensor_parallel=2 vocab_steps=2 shard_activations=true"]
    modes += ["execution=pipeline", "execution=pipeline recompute=true vocab_steps=2"]
    assert_same(setup(family, head, optimizer, "model.dropout=0"), *modes, ranks=2)


@pytest.mark.parametrize("optimizer", ["sgd", "lamb"])
def test_phased_with_four_replicas_and_dropout(optimizer):
    modes = f"{PHASED} data_parallel=4", f"{DISK} data_parallel=4 shard=true"
    assert_same(setup("bert", "pretraining", optimizer, num_hidden_layers=1), *modes, ranks=4)


def test_pipelines_of_four_ranks_with_dropout():
    settings = setup("llama", "lm", "adamw", "model.dropout=0.3", num_hidden_layers=4, tie_word_embeddings=True)
    assert_same(settings, "execution=pipeline data_parallel=2", "execution=pipeline stages=4", ranks=4)


def test_the_mnli_recipe_phased_two_by_two():
    reference("gpt2", "lm")
    labels = ["entailment", "neutral", "contradiction"]
    rows = write_rows(
        [{"premise": t, "hypothesis": t[::-1], "label": labels[n % 3]} for n, t in enumerate(support.TEXTS)]
    )
    settings = "recipe=gpt2-mnli", "checkpoint=reference", f"data.train={rows}", f"data.eval={rows}", "model.dropout=0"
    mode = f"{PHASED} tensor_parallel=2 data_parallel=2"
    assert_same(
        (*settings, *FIVE_STEPS, *OPTIMIZERS["adamw"]), mode, f"{mode} shard=true shard_activations=true", ranks=4
    )


@pytest.mark.parametrize("rows_per_pass", [1, 2])
@pytest.mark.parametrize("vocab_steps", [1, 2])
@pytest.mark.parametrize("mode", ["default", "phased"])
def test_serialisation_leaves_the_forward_pass_as_it_is(mode, vocab_steps, rows_per_pass):
    model = reference("bert", "qa")
    settings = (
        f"execution={mode}",
        f"execution.vocab_steps={vocab_steps}",
        f"execution.micro_batch_size={rows_per_pass}",
    )
    ours = support.job("checkpoint=reference", f"data.eval={write_rows(rows_for('qa'))}", *settings, trains=False)
    examples = support.examples(ours)
    for example, row in zip(examples, support.run_all(ours, examples)[1], strict=True):
        support.assert_close(torch.tensor(row[:, 0]), model(**support.inputs(example)).start_logits[0])
