import json
from pathlib import Path

import numpy as np
import pytest
import torch

from conversions import IDS, assert_reads_as, convert, loaded, opened, run
from support import assert_close, reference
from zoo import ZooError

onnx = pytest.importorskip("onnx")


def initializers(path):
    """As PopART's loader reads them."""

    def array(tensor):
        halves = np.array(tensor.int32_data, np.int32).view(np.float16)[: np.prod(tensor.dims)]
        return halves.reshape(tensor.dims) if tensor.data_type == tensor.FLOAT16 else onnx.numpy_helper.to_array(tensor)

    return {tensor.name: array(tensor).astype(np.float64) for tensor in onnx.load(path).graph.initializer}


def forward(w, phased, slices, task):
    """PopART BERT with 2 layers and 4 heads of 8, on one row."""

    def scoped(default, other):
        return f"BertModel/{other}" if phased else default

    def norm(x, default, other):
        scope = scoped(default, f"{other}/Norm")
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3) * w[f"{scope}/Gamma"] + w[
            f"{scope}/Beta"
        ]

    def dense(x, default, other):
        return x @ w[scoped(f"{default}W", f"{other}/Dense/Weight")] + w[scoped(f"{default}B", f"{other}/Dense/Bias")]

    def gelu(x):
        return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))

    inputs = "Encoder/Embeddings"
    parts = [f"/split{j}" for j in range(slices)] if slices > 1 and (phased or task == "qa") else [""]
    tables = [w[scoped(f"Embedding/Embedding_Dict{part}", f"{inputs}/Token{part}/weight")] for part in parts]
    words = np.concatenate(tables) if task == "qa" else np.concatenate(tables, 1).T
    x = words[IDS[0]] + w[scoped("Embedding/Positional_Dict", f"{inputs}/Position/weight")][:16]
    x = norm(x + w[scoped("Embedding/Segment_Dict", f"{inputs}/Segment/weight")][0], "Embedding", inputs)
    for attention, ff in ((f"Layer{n}/Attention", f"Layer{n}/FF") for n in range(2)):
        scope = scoped(attention, f"Encoder/{attention}")
        names = ["QKV"] if f"{scope}/QKV" in w else ["Q", "K", "V"]
        qkv = np.concatenate([x @ w[f"{scope}/{name}"] + w.get(f"{scope}/{name}_Bias", 0) for name in names], 1)
        q, k, v = qkv.reshape(16, 3, 4, 8).transpose(1, 2, 0, 3)
        scores = np.exp(q @ k.mT / np.sqrt(8))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(16, 32)
        x = norm(x + mixed @ w[f"{scope}/Out"] + w.get(f"{scope}/Out_Bias", 0), attention, f"Encoder/{attention}")
        x = norm(
            x + dense(gelu(dense(x, f"{ff}/1/", f"Encoder/{ff}/1")), f"{ff}/2/", f"Encoder/{ff}/2"), ff, f"Encoder/{ff}"
        )
    if task == "qa":
        return list(dense(x, "Squad/Squad", "Squad").T)
    transform = "MLMSerialised/Slice/LMPrediction" if slices > 1 else "MLM/LMPrediction"
    scopes = [f"MLMSerialised/Split{j}" for j in range(slices)] if slices > 1 and phased else ["MLM"]
    bias = np.concatenate([w.get(scoped("MLM/ProjectionB", f"{scope}/Projection/Dense/Bias"), [0]) for scope in scopes])
    masked = norm(gelu(dense(x, "CLS/LMPrediction", transform)), "CLS", transform) @ words.T + bias
    return [masked, dense(np.tanh(dense(x[0], "NSP/Pool", "NSP/Pool")), "NSP/Nsp", "NSP/Classifier")]


def assert_same_logits(ours, model):
    for actual, expected in zip(ours, model(IDS).to_tuple(), strict=True):
        assert_close(torch.from_numpy(actual).float(), expected[0])


def popart_bert(task):
    Path("popart.json").write_text(json.dumps({"attention_heads": 4}))
    return reference("bert", task, hidden_act="gelu_new", layer_norm_eps=1e-3, vocab_size=264)


@pytest.mark.parametrize("task", ["pretraining", "qa"])
@pytest.mark.parametrize(
    ("names", "split", "slices", "dtype"),
    [
        ("default", False, 1, "fp32"),
        ("default", True, 12, "fp16"),
        ("phased", True, 1, "fp32"),
        ("phased", False, 12, "fp16"),
    ],
)
def test_a_forward_pass_on_the_popart_layout_gives_the_same_logits(task, names, split, slices, dtype):
    model = popart_bert(task)
    model = model.half().float() if dtype == "fp16" else model
    options = [f"--set={option}" for option in (f"names={names}", f"split_qkv={split}", f"vocab_steps={slices}")]
    convert("reference", "a.onnx", "--to", "popart", "--dtype", dtype, "--verify", *options)
    weights = initializers("a.onnx")
    assert any(name.endswith("/Q") for name in weights) == split
    assert_same_logits(forward(weights, names == "phased", slices, task), model)
    assert_reads_as("a.onnx", model, task, "--config", "popart.json", "--dtype", "fp32")


@pytest.mark.parametrize("storage", ["lists", "halves", "external"])
def test_files_with_the_defaults_of_popart_are_read(storage):
    """No attention or projection bias, optimizer state, and each way that ONNX stores values."""
    popart_bert("pretraining")
    convert("reference", "a.onnx", "--to", "popart", "--dtype", "fp16")
    weights = {name: w for name, w in initializers("a.onnx").items() if not name.endswith(("_Bias", "ProjectionB"))}
    kind, dtype = (
        (onnx.TensorProto.FLOAT16, np.float16) if storage == "halves" else (onnx.TensorProto.FLOAT, np.float32)
    )
    tensors = [
        onnx.helper.make_tensor(name, kind, w.shape, w.astype(dtype).flatten(), raw=storage == "external")
        for name, w in (weights | {"Accl1___Layer0/FF/1/W": np.zeros(3)}).items()
    ]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "bert", [], [], tensors))
    onnx.save(model, "b.onnx", save_as_external_data=storage == "external", location="b.data")
    with pytest.raises(ZooError, match="how many attention heads"):
        opened("b.onnx")
    convert("b.onnx", "back", "--config", "popart.json", "--dtype", "fp32")
    assert_same_logits(forward(weights, False, 1, "pretraining"), loaded("back", "pretraining"))
    convert("back", "c.onnx", "--to", "popart")
    assert initializers("c.onnx").keys() == weights.keys()
    run("diff", "back", "c.onnx")


def test_what_popart_cannot_express_is_named():
    reference("bert", "qa", type_vocab_size=1)
    with pytest.raises(ZooError, match="type_vocab_size=1"):
        convert("reference", "a.onnx", "--to", "popart")
    reference("bert", "embed")
    with pytest.raises(ZooError, match=r"no place for bert\.pooler"):
        convert("reference", "a.onnx", "--to", "popart")
    convert("reference", "a.onnx", "--to", "popart", "--drop", "bert.pooler.*", "--verify")
