import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file
from torch.nn import functional
from torch.utils import _pytree

from conversions import IDS, assert_reads_as, convert, loaded, opened, run
from support import REGISTRY, assert_close, reference
from zoo import ZooError
from zoo.api import ModelConfig, Output
from zoo.checkpoint import Architecture
from zoo_plugins.formats.families import parameter_shapes

h5py = pytest.importorskip("h5py")
pytest.importorskip("hdf5plugin")


def leaves(path):
    """A version 0.5 file's tensors, with links followed."""
    with h5py.File(path) as file:
        about = {
            key.removesuffix(".__metadata__"): json.loads(text)[key] for key, text in file.attrs.items() if "._" in key
        }
        return {name: torch.from_numpy(file[entry.get("key", name)][()]) for name, entry in about.items()}


@pytest.mark.parametrize(("family", "head"), [("gpt2", "lm"), ("llama", "lm"), ("bert", "pretraining")])
def test_bit_equal_with_the_converter_of_cerebras_both_ways(shared, family, head):
    sample = shared / "samples/cerebras-checkpoints" / family
    assert_reads_as(sample / "checkpoint.mdl", loaded(sample / "hf", head), head)
    torch.testing.assert_close(
        load_file("back/model.safetensors"), load_file(sample / "hf/model.safetensors"), atol=0, rtol=0
    )

    convert(sample / "hf", "ours", "--to", "cerebras", "--verify")
    torch.testing.assert_close(leaves("ours/checkpoint.mdl"), leaves(sample / "checkpoint.mdl"), atol=0, rtol=0)
    ours, theirs = (yaml.safe_load(Path(folder, "params.yaml").read_text())["model"] for folder in ("ours", sample))
    assert {key: ours[key] for key in ours.keys() & theirs} == {key: theirs[key] for key in ours.keys() & theirs}
    assert ours.keys() - theirs.keys() <= {"rope_theta", "num_segments"}
    with h5py.File("ours/checkpoint.mdl") as a, h5py.File(sample / "checkpoint.mdl") as b:
        key = next(key for key in b.attrs if "word_embeddings" in key)
        assert json.loads(a.attrs[key]) == json.loads(b.attrs[key])
        skeleton, tree = json.loads(a.attrs["__spec__"])
        assert skeleton == json.loads(b.attrs["__spec__"])[0]
        assert _pytree.treespec_loads(tree) == _pytree.tree_structure(skeleton)


def test_version_0_4_and_other_models_are_read(shared):
    sample = shared / "samples/cerebras-checkpoints/gpt2"
    convert(sample / "checkpoint-old.mdl", "old", "--config", sample / "params-old.yaml")
    run("diff", "old", sample / "hf")
    other = opened(shared / "samples/cerebras-params/tiny_v0.5.mdl")
    assert other.tensors["lm_head.weight"] is other.tensors["emb.weight"]
    assert other.tensors["fc.weight"].dtype.name == "bfloat16"
    assert "optimizer" in other.left_behind[0]


def rotating_neighbours(weights):
    """Cerebras's decoder with 4 query heads and 2 key heads of 8, which rotates each even row with the next."""
    weights = {name.removeprefix("model.").removesuffix(".weight"): value for name, value in weights.items()}
    turns = torch.polar(torch.ones(()), torch.arange(16)[:, None] * 10000 ** (-torch.arange(0, 8, 2) / 8))
    x = weights["embedding_layer.word_embeddings"][IDS[0]]
    for layer in (f"transformer_decoder.layers.{n}" for n in range(2)):
        h = functional.rms_norm(x, [32], weights[f"{layer}.norm1"], 1e-6)
        q, k, v = (
            (h @ weights[f"{layer}.self_attn.proj_{p}_dense_layer"].T).view(16, -1, 8).transpose(0, 1) for p in "qkv"
        )
        q, k = (torch.view_as_real(torch.complex(t[..., 0::2], t[..., 1::2]) * turns).flatten(2) for t in (q, k))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + mixed.transpose(0, 1).flatten(1) @ weights[f"{layer}.self_attn.proj_output_dense_layer"].T
        h, dense = functional.rms_norm(x, [32], weights[f"{layer}.norm3"], 1e-6), f"{layer}.ffn.ffn.%d.linear_layer"
        gate = functional.silu(h @ weights[dense % 0 + "_for_glu"].T)
        x = x + (gate * (h @ weights[dense % 0].T)) @ weights[dense % 1].T
    return functional.rms_norm(x, [32], weights["ln_f"], 1e-6) @ weights["lm_head"].T


def test_queries_and_keys_are_reordered_for_the_other_rotary_layout():
    model = reference("llama", "lm")
    convert("reference", "out", "--to", "cerebras")
    weights, expected = leaves("out/checkpoint.mdl"), model(IDS).logits[0]
    assert_close(rotating_neighbours(weights), expected)
    attention = model.model.layers[0].self_attn
    weights["model.transformer_decoder.layers.0.self_attn.proj_k_dense_layer.weight"] = attention.k_proj.weight
    assert (rotating_neighbours(weights) - expected).abs().max() > 0.1


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        ("gpt2", "lm", {"tie_word_embeddings": False, "n_inner": 40}),
        (
            "llama",
            "lm",
            {"attention_bias": True, "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0}},
        ),
        ("mistral", "lm", {}),
        ("qwen2", "lm", {"use_sliding_window": False}),
        *(("bert", head, {}) for head in ("mlm", "classify", "tag", "qa")),
    ],
)
def test_the_params_alone_describe_the_model(family, head, settings):
    model = reference(family, head, **settings)
    convert("reference", "out", "--to", "cerebras", "--verify")
    assert opened("out").config == opened("reference").config
    Path("out/config.json").unlink()
    assert_reads_as("out", model, head)


def test_one_file_carries_its_params_and_tokenizer():
    reference("llama", "lm")
    convert("reference", "a.mdl", "--dtype", "bf16", "--verify")
    assert opened("a.mdl").files == opened("reference").files
    with h5py.File("a.mdl", "r+") as file:
        del file.attrs["__zoo__"]
    assert opened("a.mdl").config["num_key_value_heads"] == 2
    with h5py.File("a.mdl", "r+") as file:
        del file.attrs["__SUCCESS__"]
    with pytest.raises(ZooError, match="not written to its end"):
        opened("a.mdl")


@pytest.mark.parametrize(
    ("family", "head", "settings", "message"),
    [
        ("llama", "lm", {"head_dim": 12}, "head_dim=12"),
        ("qwen3", "lm", {"head_dim": 8}, "q_norm"),
        ("qwen2", "lm", {}, r"sliding_window=\[None, 6\]"),
        ("gpt2", "classify", {}, "no place for a GPT2ForSequenceClassification"),
        ("roberta", "mlm", {}, "not this roberta"),
    ],
)
def test_what_cerebras_cannot_express_is_named(family, head, settings, message):
    reference(family, head, **settings)
    with pytest.raises(ZooError, match=message):
        convert("reference", "a.mdl")


def test_params_that_do_not_fit_are_named():
    reference("gpt2", "lm")
    convert("reference", "out", "--to", "cerebras")
    params = yaml.safe_load(Path("out/params.yaml").read_text())["model"]
    for change, message in (
        ({"position_embedding_type": "alibi"}, "position_embedding_type: 'alibi'"),
        ({"output_logits_alpha": 2}, "output_logits_alpha: 2"),
        ({"filter_size": 64}, r"linear_layer.weight has the shape \[128, 32\]"),
        ({"num_hidden_layers": 1}, "no place for: transformer_decoder.layers.1"),
    ):
        Path("out/params.yaml").write_text(yaml.safe_dump({"trainer": {"init": {"model": params | change}}}))
        with pytest.raises(ZooError, match=message):
            opened("out")
    shutil.copy("out/checkpoint.mdl", "alone.mdl")
    with pytest.raises(ZooError, match="needs its params"):
        opened("alone.mdl")


def test_a_dataset_in_another_file_is_refused():
    with h5py.File("a.mdl", "w") as file:
        file.create_dataset("model.w", (4,), "u1", external=[("secret", 0, 4)])
    with pytest.raises(ZooError, match="kept in another file"):
        opened("a.mdl")


@pytest.mark.parametrize(
    ("name", "kind", "changes"),
    [
        ("gpt2-tiny", "next_token", {"tied": False, "qkv_bias": False, "norm_type": "rmsnorm"}),
        ("gpt2-tiny", "next_token", {"mlp_bias": False, "norm_kwargs": {"elementwise_affine": False}}),
        ("llama-tiny", "next_token", {"mlp_bias": True, "norm_type": "layernorm"}),
        ("qwen3-tiny", "next_token", {"attention_bias": True}),
        ("bert-tiny", "pretraining", {"attention_bias": False, "mlm_bias": False, "mlm_transform": False}),
        *(("bert-tiny", kind, {}) for kind in ("hidden", "sequence", "token", "span", "masked", "next_sentence")),
    ],
)
def test_the_shapes_worked_out_without_torch_are_the_models(name, kind, changes):
    model, output = replace(REGISTRY.get(ModelConfig, name, "model"), **changes), Output(kind, 3)
    with torch.device("meta"):
        expected = {name: tuple(value.shape) for name, value in model.build(output).named_parameters()}
    assert parameter_shapes(Architecture(model, output)) == expected
