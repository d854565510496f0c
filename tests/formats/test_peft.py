from pathlib import Path

import peft
import pytest
import torch
import transformers

import zoo
from conversions import IDS, convert, loaded, opened, run
from support import HEADS, assert_close, edit_json, reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def adapter(family, head="lm", base_head=None, base=None, grow=0, **settings):
    """A PEFT model with every trained weight randomised, saved to `adapter`."""
    reference(family, base_head or head, **base or {})
    model = getattr(transformers, HEADS[head][0]).from_pretrained("reference", **HEADS[head][1])
    if grow:
        model.resize_token_embeddings(model.config.vocab_size + grow)
    model = peft.get_peft_model(model, peft.LoraConfig(**{"r": 4, "lora_alpha": 12} | settings))
    generator = torch.Generator().manual_seed(1)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data.normal_(0, 0.2, generator=generator)
    model.save_pretrained("adapter")
    return model.eval()


TIED = {"tie_word_embeddings": True}
CASES = {
    "square and transposed": ("gpt2", {"target_modules": ["c_proj", "c_attn"]}),
    "patterns": (
        "llama",
        {"target_modules": "all-linear", "rank_pattern": {"k_proj": 2}, "alpha_pattern": {r"1\.mlp\.up_proj": 3}},
    ),
    "rslora and biases": ("gpt2", {"target_modules": ["c_fc"], "use_rslora": True, "bias": "all"}),
    "tied embedding": ("gpt2", {"target_modules": ["wte"]}),
    "tied head": ("gpt2", {"target_modules": ["lm_head", "c_proj"]}),
    "kept tied": ("llama", {"base": TIED, "target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved head": ("llama", {"base": TIED, "modules_to_save": ["lm_head", "norm"]}),
    "saved embedding": ("llama", {"base": TIED, "modules_to_save": ["embed_tokens"]}),
    "saved and tied": ("llama", {"base": TIED, "modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "tokens": ("llama", {"base": TIED, "trainable_token_indices": [17, 3]}),
    "added tokens": ("llama", {"grow": 2, "trainable_token_indices": {"embed_tokens": [270, 271], "lm_head": [271]}}),
    "resized": ("gpt2", {"grow": 3, "target_modules": ["c_attn"]}),
    "masked": ("bert", {"head": "mlm", "target_modules": ["word_embeddings", "dense"]}),
    "new head": ("bert", {"head": "classify", "base_head": "pretraining", "task_type": "SEQ_CLS"}),
    "bare": ("bert", {"head": "embed", "base_head": "pretraining", "task_type": "FEATURE_EXTRACTION"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_merged_adapter_gives_the_logits_of_peft(case):
    family, settings = CASES[case]
    expected = adapter(family, **settings)(input_ids=IDS)[0]
    convert("adapter", "merged")
    assert_close(loaded("merged", settings.get("head", "lm"))(IDS)[0], expected)


def test_ties_are_kept_unless_the_adapter_breaks_them():
    adapter("gpt2", target_modules=["c_attn"])
    assert "lm_head.weight" not in opened("adapter").tensors
    adapter("gpt2", target_modules=["wte"])
    assert opened("adapter").config["tie_word_embeddings"] is False


def test_an_adapter_works_as_a_checkpoint():
    model = adapter("bert", "classify", "pretraining", task_type="SEQ_CLS")
    Path("adapter/merged_config.json").write_text('{"id2label": {"0": "a", "1": "b", "2": "c"}}')
    (row,) = zoo.load("adapter", precision="fp32").predict(["some text"])
    expected = model(**transformers.AutoTokenizer.from_pretrained("reference")("some text", return_tensors="pt")).logits
    assert_close(torch.tensor(row["logits"]), expected[0])
    assert row["label"] == "abc"[expected.argmax()]


def test_peft_loads_what_is_written():
    expected = adapter("gpt2", target_modules=["c_proj"])(IDS).logits
    convert("adapter", "copy", "--to", "peft", "--verify")
    assert_close(peft.AutoPeftModelForCausalLM.from_pretrained("copy")(IDS).logits, expected)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"use_dora": True}, "use_dora=True"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"peft_type": "IA3"}, "peft_type='IA3'"),
        ({"r": 3}, "do not fit the rank 3"),
        ({"base_model_name_or_path": "./gone"}, "base, './gone', does not open"),
        ({"base_model_name_or_path": "adapter"}, "in a circle"),
    ],
)
def test_what_cannot_be_merged_is_named(settings, message):
    adapter("llama")
    edit_json("adapter/adapter_config.json", **settings)
    with pytest.raises(zoo.ZooError, match=message):
        opened("adapter")


def test_the_base_can_be_chosen_and_is_never_overwritten():
    adapter("gpt2", target_modules=["c_proj"]).save_pretrained("old", safe_serialization=False)
    convert("adapter", "merged")
    run("diff", "merged", "old")
    Path("reference").rename("moved")
    convert("adapter", "again", "--base", "moved")
    run("diff", "merged", "again")
    with pytest.raises(zoo.ZooError, match="would change the source"):
        convert("adapter", "moved", "--base", "moved", "--overwrite")
    with pytest.raises(zoo.ZooError, match="is a full model"):
        convert("merged", "other", "--to", "peft")
