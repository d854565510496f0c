import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

import support
import zoo
from support import assert_close, edit_json, job, reference, write_rows
from zoo.errors import ZooError

WEIGHTS = "reference/model.safetensors"


def load(*overrides, trains=False):
    return job(
        "checkpoint=reference", f"data.{'train' if trains else 'eval'}={write_rows()}", *overrides, trains=trains
    )


def rewrite(change):
    save_file(change({name: tensor.clone() for name, tensor in load_file(WEIGHTS).items()}), WEIGHTS)


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize(
    "name", ["bert.encoder.layer.1.attention.self.key.bias", "classifier.weight", "bert.pooler.dense.bias"]
)
def test_a_missing_tensor_is_named(name, trains):
    reference("bert")
    rewrite(lambda tensors: {key: value for key, value in tensors.items() if key != name})
    with pytest.raises(ZooError, match=f"lacks {name}"):
        load(trains=trains)


@pytest.mark.parametrize("name", ["bert.encoder.layer.2.output.dense.bias", "cls.extra.weight"])
def test_an_unexpected_tensor_is_named_even_when_the_head_changes(name):
    reference("bert", "pretraining")
    rewrite(lambda tensors: tensors | {name: torch.zeros(2)})
    with pytest.raises(ZooError, match=f"no place for: {name}"):
        load("head=classify", trains=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_inner": 64}, r"h.0.mlp.c_fc.weight has the shape \[32, 128\], but the model needs \[32, 64\]"),
        ({"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx=True"),
        ({"auto_map": {"AutoModel": "evil.Model"}}, "auto_map"),
        ({"activation_function": "mish"}, "'mish' is not a choice"),
        ({"activation_function": "${oc.env:HOME}"}, r"'\$\{oc.env:HOME\}' is not a choice"),
        ({"model_type": "t5"}, "model type is 't5'"),
        ({"n_layer": 10_001}, "more than 10,000 layers"),
        ({"problem_type": "something_else"}, "no trained head"),
        ({"architectures": "GPT2Model"}, "no trained head"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(settings, message):
    reference("gpt2")
    edit_json("reference/config.json", **settings)
    with pytest.raises(ZooError, match=message):
        load()


@pytest.mark.parametrize("source", ["embed", "mlm", "tag"])
def test_a_new_head_is_allowed_only_in_training(source):
    model = reference("bert", source)
    with pytest.raises(ZooError, match="zoo train"):
        load("head=classify", "head.labels=[bad,fair,good]")
    ours = load("head=classify", trains=True)
    ours.load()
    assert torch.equal(ours.model.embeddings.words.weight, model.get_input_embeddings().weight)
    assert ours.model.readout.score.weight.abs().max() <= 0.04


def test_old_names_buffers_and_shards_load():
    model = reference("bert")
    expected = support.logits(load())
    rewrite(
        lambda tensors: (
            {
                name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): t
                for name, t in tensors.items()
            }
            | {"bert.embeddings.position_ids": torch.arange(4)}
        )
    )
    assert torch.equal(support.logits(load()), expected)
    Path(WEIGHTS).unlink()
    model.save_pretrained("reference", max_shard_size="30KB")
    assert torch.equal(support.logits(load()), expected)
    edit_json("reference/model.safetensors.index.json", weight_map={"a": "../outside.safetensors"})
    with pytest.raises(ZooError, match="not in that folder"):
        load()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_checkpoints_load(dtype):
    model = reference("gpt2").to(dtype)
    model.save_pretrained("reference")
    ours = load()
    expected = [model.float()(**support.inputs(example)).logits for example in support.examples(ours)]
    assert_close(support.logits(ours), torch.cat(expected))


def test_a_tied_pair_that_differs_is_refused():
    reference("gpt2", "lm")
    rewrite(lambda tensors: tensors | {"lm_head.weight": tensors["transformer.wte.weight"].clone()})
    load()
    rewrite(lambda tensors: tensors | {"lm_head.weight": tensors["lm_head.weight"] + 1})
    with pytest.raises(ZooError, match="the two differ"):
        load()


def test_a_cut_file_is_refused():
    reference("bert")
    Path(WEIGHTS).write_bytes(Path(WEIGHTS).read_bytes()[:-100])
    with pytest.raises(ZooError, match="cut short or damaged"):
        load()


def test_a_preset_must_agree_with_the_checkpoint():
    reference("gpt2")
    with pytest.raises(ZooError, match="model=gpt2-tiny has vocab_size=512, but the checkpoint has 270"):
        load("model=gpt2-tiny")
    with pytest.raises(ZooError, match="is a bert, but the checkpoint is a gpt2"):
        load("model=bert-tiny")


def test_a_newer_format_is_refused():
    reference("bert")
    Path("reference/zoo.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(ZooError, match=r"format version 99.*Upgrade"):
        load()


def test_a_mistyped_folder_is_not_taken_for_a_hub_id():
    Path("runs").mkdir()
    with pytest.raises(ZooError, match="no file or folder 'runs/modle'"):
        load("checkpoint=runs/modle")


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("released/*")), ids=lambda folder: folder.name)
def test_models_saved_by_a_release_still_give_the_same_predictions(folder):
    """These folders are never rewritten. A new format version adds one."""
    rows = support.read_rows(folder / "expected.jsonl")
    for actual, expected in zip(zoo.load(folder / "model", precision="fp32").predict(rows), rows, strict=True):
        assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-5)
