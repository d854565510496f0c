"""BERT's PopART options and optimizers, on the grids and within the limits of Graphcore's own tests."""

from functools import partial

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

import support
from support import assert_close, job, reference, rows_for, write_rows
from zoo.api import ZooError
from zoo.data import Example
from zoo.nn import Batch, Outcome, Packed

OPTIMIZERS = {
    "sgd": ["optimizer=sgd", "optimizer.momentum=0"],
    "momentum": ["optimizer=sgd", "optimizer.momentum=0.9", "optimizer.weight_decay=0.1"],
    "lamb": ["optimizer=lamb", "optimizer.eps=1e-8", "optimizer.weight_decay=0", "optimizer.max_weight_norm=10"],
    "lamb_no_bias": ["optimizer=lamb", "optimizer.bias_correction=false", "optimizer.weight_decay=0.1"],
}


def error(actual, expected):
    """The squared relative error."""
    return float((actual - expected).square().sum() / (actual.norm() * expected.norm() + 1e-8))


def reference_step(name, parameter, state, step):
    """The published formulas, in float64."""
    weight, grad = parameter.data.double(), parameter.grad.double()
    decay = 0.1 * (name in ("momentum", "lamb_no_bias") and weight.ndim > 1)
    if name == "sgd":
        move = grad
    elif name == "momentum":
        move = state["v"] = 0.9 * state.get("v", 0) + (1 - 0.9) * (grad + decay * weight)
    else:
        m = state["m"] = 0.9 * state.get("m", 0) + 0.1 * grad
        v = state["v"] = 0.999 * state.get("v", 0) + 0.001 * grad**2
        if name == "lamb":
            move = m / (1 - 0.9**step) / ((v / (1 - 0.999**step)).sqrt() + 1e-8)
            move = move * min(weight.norm(), 10) / move.norm()
        else:
            move = m / (v.sqrt() + 1e-6) + decay * weight
            move = move * weight.norm() / move.norm()
    parameter.data.copy_(weight - 1e-3 * move)


def our_outputs(head, readout, hidden):
    if head == "qa":
        return [readout(hidden)]
    pair = readout["next_sentence"](hidden[:1])
    masked = readout["masked"] if head == "pretraining" else None
    return [pair] if masked is None else [masked.transform(hidden) @ masked.weight.T + masked.bias, pair]


def their_outputs(head, output):
    if head == "qa":
        return [torch.stack([output.start_logits[0], output.end_logits[0]], 1)]
    return [output.logits] if head == "nsp" else [output.prediction_logits[0], output.seq_relationship_logits]


def prepared(head, sizes, *overrides):
    """Both models, and one row of 128 random ids, positions and segments."""
    vocabulary, hidden, layers = sizes
    settings = {"vocab_size": vocabulary, "hidden_size": hidden, "num_hidden_layers": layers, "num_attention_heads": 12}
    model = reference(
        "bert", head, std=0.03, **settings, intermediate_size=4 * hidden, hidden_act="relu", layer_norm_eps=1e-3
    )
    ours = job(
        "checkpoint=reference",
        f"head={head}",
        "model.dropout=0",
        f"data.train={write_rows(rows_for(head))}",
        *overrides,
    )
    random = np.random.default_rng(1984)
    example = Example(random.integers(1, vocabulary, 128), random.integers(2, size=128))
    tokens = Packed.of([example])
    tokens.positions.copy_(torch.tensor(random.integers(128, size=128)))
    ours.load()
    # Without a mask, transformers would take each step back in the positions for the start of another row.
    model.forward = partial(model.forward, attention_mask=torch.ones(1, 128))
    return model, ours, tokens, support.inputs(example) | {"position_ids": tokens.positions[None]}


@pytest.mark.parametrize("head", ["nsp", "pretraining", "qa"])
@torch.no_grad()
def test_forward(head):
    model, ours, tokens, arguments = prepared(head, (9728, 768, 2))
    embedded = ours.model.run_stage(0, tokens.ids, tokens)
    assert error(embedded, model.bert.embeddings(**arguments)[0]) < 5e-7
    attention = model.bert.encoder.layer[0].attention
    assert (
        error(
            ours.model.blocks[0].attention(embedded, tokens),
            attention.output.dense(attention.self(embedded[None])[0])[0],
        )
        < 1.5e-8
    )
    hidden = ours.model.run_stage(2, ours.model.run_stage(1, embedded, tokens), tokens)
    for actual, expected in zip(
        our_outputs(head, ours.model.readout, hidden), their_outputs(head, model(**arguments)), strict=True
    ):
        assert error(actual, expected) < 1.5e-8


@pytest.mark.parametrize(
    ("part", "optimizer", "split"),
    [
        *(("nsp", name, False) for name in OPTIMIZERS),
        ("nsp", "lamb", True),
        *((part, name, False) for part in ("pretraining", "qa", "attention", "embeddings") for name in ("sgd", "lamb")),
    ],
)
def test_five_steps_give_the_same_updates(part, optimizer, split):
    head = part if part in support.HEADS else "qa"
    model, ours, tokens, arguments = prepared(head, (2432, 96, 2), f"model.split_qkv={split}", *OPTIMIZERS[optimizer])

    def our_output(readout, hidden):
        if part == head:
            return our_outputs(head, readout, hidden)[0]
        x, block = ours.model.embeddings(tokens.ids, tokens), ours.model.blocks[0]
        return x if part == "embeddings" else block.attention_norm(x + block.attention(x, tokens))

    def their_output():
        if part == head:
            return their_outputs(head, model(**arguments))[0]
        x = model.bert.embeddings(**arguments)
        return (x if part == "embeddings" else model.bert.encoder.layer[0].attention(x)[0])[0]

    ours.task.forward = lambda readout, hidden, batch: Outcome({"loss": 0.1 * our_output(readout, hidden).abs().sum()})
    before = {name: parameter.data.clone() for name, parameter in model.named_parameters()}
    rule, states = ours.config.optimizer.build(), {name: {} for name in before}
    for step in range(1, 6):
        ours.executor.backward([Batch(tokens, {}, {"loss": 1})], step)
        ours.executor.update(rule, step, lr=1e-3, weight_decay=ours.config.optimizer.weight_decay, grad_divisor=1.0)
        model.zero_grad()
        (0.1 * their_output().abs().sum()).backward()
        trained = {name: parameter for name, parameter in model.named_parameters() if parameter.grad is not None}
        for name, parameter in trained.items():
            reference_step(optimizer, parameter, states[name], step)

    stored = ours.architecture.keys(ours.task.output).store(ours.executor.snapshot.parameters())
    for name, parameter in trained.items():
        # A key's bias cannot change a softmax. Its gradient is rounding noise, which LAMB scales up.
        if not name.endswith("key.bias"):
            assert error(torch.tensor(stored[name].read()) - before[name], parameter.data - before[name]) < 5e-5, name


def train(*overrides):
    support.run_train(
        "model=bert-tiny",
        "head=mlm",
        f"data.train={write_rows()}",
        "data.eval=rows.jsonl",
        "train.max_steps=3",
        "optimizer.lr=0.01",
        *overrides,
    )
    return support.read_rows()[-1]["eval"]["loss"]


def test_absent_biases_are_stored_as_zeros_and_stay_absent():
    loss = train("model.attention_bias=false", "model.mlm_bias=false")
    model, info = transformers.AutoModelForMaskedLM.from_pretrained("out/model", output_loading_info=True)
    assert not any(info.values())
    again = job("checkpoint=out/model", "data.eval=rows.jsonl", trains=False)
    assert again.model.blocks[0].attention.qkv.bias is again.model.readout["masked"].bias is None
    batches = [batch for _, batch in again.batches(support.examples(again), "eval")]
    assert support.reference_loss(model, "mlm", batches).item() == pytest.approx(loss, abs=1e-5)


def test_a_trained_bias_is_never_dropped():
    reference("bert")
    with pytest.raises(ZooError, match="are not zero"):
        job("checkpoint=reference", "model.attention_bias=false", f"data.train={write_rows()}")


@pytest.mark.parametrize(
    ("option", "refusal"), [("mlm_transform=false", ValueError), ("activation=leaky_relu_0.1", KeyError)]
)
def test_what_transformers_lacks_is_saved_so_that_it_will_not_open_it(option, refusal):
    loss = train(f"model.{option}")
    assert support.run_eval("checkpoint=out/model", "data.eval=rows.jsonl").metrics["loss"] == loss
    with pytest.raises(refusal):
        transformers.AutoModelForMaskedLM.from_pretrained("out/model")


def test_a_fixed_word_table_learns_only_through_the_projection():
    name = "bert.embeddings.word_embeddings.weight"
    model = reference("bert", "mlm")
    model.bert.embeddings.word_embeddings.register_forward_hook(lambda module, ids, output: output.detach())
    settings = (
        "checkpoint=reference",
        "model.update_embedding_dict=false",
        "model.dropout=0",
        f"data.train={write_rows()}",
    )
    ours = job(*settings)
    support.reference_loss(model, "mlm", support.batches(ours)).backward()
    assert_close(support.gradients(ours)[2][name], model.get_parameter(name).grad)
    support.run_train(*settings, "head=classify")
    assert torch.equal(load_file("out/model/model.safetensors")[name], model.get_parameter(name))
