"""PEFT is the reference: it opens the adapter that zoo saves, and must compute what zoo computed."""

import json
import shutil
from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from adapting import randomised, settings

import support
import zoo
from support import FAMILIES, HEADS, assert_close, run_eval, run_train
from zoo.adapt.layers import Factors, LinearAdapter
from zoo.nn import Linear
from zoo.run import saving

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
LORA = "lora.r=3", "lora.alpha=7"
TOKENS = "special_tokens={sep_token:so,mask_token:ull}"
TIED, TIGHT = {"tie_word_embeddings": True}, {"vocab_size": 257}


def save(job):
    Path("out").mkdir()
    saving.save(job, Path("out"))


def in_peft(head):
    auto_class, labels = HEADS[head]
    source = json.loads(Path("out/adapter/adapter_config.json").read_text())["base_model_name_or_path"]
    base = getattr(transformers, auto_class).from_pretrained(source, **labels, attn_implementation="eager")
    base.resize_token_embeddings(transformers.AutoConfig.from_pretrained("out/model").vocab_size, mean_resizing=False)
    return peft.PeftModel.from_pretrained(base, "out/adapter", is_trainable=True).eval()


def assert_agrees(job, head):
    """The loss and the factors' gradients with PEFT, and the loss with both saved folders."""
    batches = support.batches(job)
    loss = sum(job.executor.backward(batches, 1).terms.values())
    ours = {w.stored[0]: w.read("grad") for w in job.executor.weights.values() if ".lora_" in w.stored[0]}
    save(job)
    theirs = in_peft(head)
    expected = support.reference_loss(theirs, head, batches)
    assert loss == pytest.approx(expected.item(), rel=1e-4)
    expected.backward()
    factors = {name: p.grad for name, p in theirs.named_parameters() if ".lora_" in name}
    assert len(ours) == len(factors) > 0
    for name, grad in factors.items():
        name = name.removeprefix("base_model.model.").replace(".default", "")
        assert_close(ours.get(name, ours.get(job.keys.prefix + name)), grad, 1e-3)

    merged = getattr(transformers, HEADS[head][0]).from_pretrained("out/model", attn_implementation="eager")
    assert support.reference_loss(merged, head, batches).item() == pytest.approx(loss, rel=1e-4)
    for folder in ("out/model", "out/adapter"):
        again = support.job(f"checkpoint={folder}", "data.train=rows.jsonl", "model.dropout=0")
        assert sum(again.executor.backward(batches, 1).terms.values()) == pytest.approx(loss, rel=1e-4)


@pytest.mark.parametrize("family", ["gpt2", "qwen3", "modernbert"])
def test_the_default_targets(family):
    """GPT-2's square c_proj shows a missed transpose."""
    head = "lm" if FAMILIES[family][0] else "mlm"
    assert_agrees(randomised(*settings(family, head, *LORA)), head)


CASES = {
    "part of a fused matrix": ("llama", "sft", ["lora.target_names=[q_proj,v_proj,up_proj]"], {}),
    "a list": ("llama", "lm", ["lora=[{r:2,target_names:[k_proj,0.mlp.up_proj]},{r:4,alpha:3}]"], {}),
    "tied embedding": ("gpt2", "lm", ["lora.target_names=[wte,wpe]"], {}),
    "tied head": ("llama", "lm", ["lora.target_modules=[Linear]", "execution.vocab_steps=2"], TIED),
    "own head": ("llama", "lm", ["lora.target_names=[lm_head,embed_tokens]"], {}),
    "new pooler": ("bert", "classify", ["lora.target_names=[dense]"], {"base_head": "mlm"}),
    "old pooler": ("bert", "classify", ["lora.target_names=[dense]"], {"base_head": "pretraining"}),
    "nested head": ("roberta", "classify", ["lora.target_names=[dense]"], {}),
    "folded bias": ("gpt2", "classify", ["head.bias=true", TOKENS], {"base_head": "lm"}),
    "tags": ("modernbert", "tag", [], {"base_head": "mlm"}),
    "spans": ("llama", "qa", [], {"base_head": "lm"}),
    "bare": ("bert", "embed", [], {"base_head": "pretraining"}),
    "new masked head": ("distilbert", "mlm", [TOKENS], {"base_head": "classify"}),
    "new next-token head": ("llama", "lm", [], {"base_head": "classify"}),
    "tokens, tied": ("gpt2", "lm", [TOKENS], TIGHT),
    "tokens, untied": ("llama", "lm", [TOKENS, "execution.vocab_steps=3"], TIGHT),
    "tokens, biased": ("bert", "mlm", [TOKENS], {"vocab_size": 261}),
    "tokens and an adapted table": ("gpt2", "lm", [TOKENS, "lora.target_names=[wte]"], TIGHT),
    "another architecture": ("llama", "lm", ["model.rope_theta=50"], {}),
}


@pytest.mark.parametrize("case", CASES)
def test_targets_and_new_layers(case):
    family, head, more, base = CASES[case]
    lora = () if any(key.startswith("lora=") for key in more) else LORA
    assert_agrees(randomised(*settings(family, head, *lora, *more, **base)), head)


def test_an_adapter_trained_on_an_adapter_brings_its_base():
    first = settings("gpt2", "lm", *LORA)
    save(randomised(*first))
    Path("out").rename("first")
    assert_agrees(randomised(*first, "checkpoint=first/adapter"), "lm")


def loss_of(adapter):
    job = support.job(f"checkpoint={adapter}", "data.train=rows.jsonl", "model.dropout=0")
    return support.gradients(job)[0]


@pytest.mark.parametrize("more", [[], ["model.rope_theta=50"]], ids=["beside", "inside"])
def test_an_adapter_moves_with_its_base(more):
    save(randomised(*settings("llama", "lm", *LORA, *more)))
    expected = loss_of("out/adapter")
    Path("moved").mkdir()
    for name in ("reference", "out"):
        Path(name).rename(f"moved/{name}")
    assert loss_of("moved/out/adapter") == expected


def test_an_adapter_never_guesses_between_two_bases():
    save(randomised(*settings("llama", "lm", *LORA)))
    expected = loss_of("out/adapter")
    shutil.copytree("out", "copy/out")
    assert loss_of("copy/out/adapter") == expected
    shutil.copytree("reference", "copy/reference")
    assert loss_of("copy/out/adapter") == expected
    shutil.copy("out/model/model.safetensors", "copy/reference")
    with pytest.raises(zoo.ZooError, match="which differ"):
        loss_of("copy/out/adapter")
    support.edit_json("copy/out/adapter/adapter_config.json", base_model_name_or_path="reference")
    assert loss_of("copy/out/adapter") == expected


@pytest.mark.parametrize("out", ["out", "${oc.env:FOLDER}/out"])
def test_an_adapter_names_no_folder_from_the_environment(out, monkeypatch):
    common = settings("gpt2", "lm", *LORA, "train.max_steps=1")
    shutil.move("reference", "private/reference")
    monkeypatch.setenv("FOLDER", "private")
    folder = Path(run_train(*common, "checkpoint=${oc.env:FOLDER}/reference", f"out={out}").out)
    assert not [path for path in folder.glob("adapter/*.json") if "private" in path.read_text()]
    assert loss_of(folder / "adapter") == pytest.approx(loss_of(folder / "model"), rel=1e-4)


def test_only_adapters_new_layers_and_added_rows_change():
    more = *LORA, TOKENS, "train.max_steps=2", "optimizer.lr=0.01", "optimizer.weight_decay=0.1", "schedule=constant"
    run_train(*settings("llama", "classify", *more, "lora.target_names=[v_proj]", base_head="lm"))
    before, after = support.weights("reference"), support.weights()
    changed = {name for name in after if name not in before or not after[name].equal(before[name])}
    table = "model.embed_tokens.weight"
    assert changed == {"score.weight", table, *(f"model.layers.{n}.self_attn.v_proj.weight" for n in (0, 1))}
    assert (after[table] != before[table]).any(1).nonzero().flatten().tolist() == [257, 258]


def test_a_model_with_no_checkpoint_trains_and_evaluates_the_same_once_saved():
    data = "data.train=rows.jsonl", "data.eval=rows.jsonl"
    support.write_rows()
    result = run_train("model=gpt2-tiny", "head=classify", *data, *LORA, "train.epochs=3", "optimizer.lr=0.01")
    assert run_eval("checkpoint=out/model", data[1]).metrics == pytest.approx(result.metrics, rel=1e-4)


def test_a_run_cannot_replace_its_own_base():
    common = settings("gpt2", "lm", *LORA)
    save(support.job(*common))
    with pytest.raises(zoo.ZooError, match="replace its own base"):
        support.job(*common, "checkpoint=out/model", "overwrite=true")


def test_a_compressed_base_is_saved_as_it_was_used():
    packed = "compression={format:mx8-e4m3,param_filter:'*'}"
    assert_agrees(randomised(*settings("gpt2", "lm", *LORA, packed)), "lm")


def test_frozen_weights_are_held_once_in_the_compute_type():
    job = support.job(*settings("llama", "lm", *LORA, "precision=bf16", **TIED))
    sizes = {name: parameter.numel() for name, parameter in job.model.named_parameters()}
    # The factors have a master and two moments, and the norms' gains are fp32.
    expected = sum(size * (12 if ".lora." in name else 4 if "norm" in name else 2) for name, size in sizes.items())
    assert job.placement.device[0].bytes == expected


def test_without_merging_there_is_only_the_adapter():
    save(support.job(*settings("gpt2", "lm", "lora.merge_weights=false")))
    assert [path.name for path in Path("out").iterdir()] == ["adapter"]


@pytest.mark.parametrize("mode", ["execution.recompute=true", "execution=phased"])
def test_recomputation_draws_the_same_dropout_masks(mode):
    common = settings("gpt2", "lm", *LORA, "model.dropout=0.5", "execution.micro_batch_size=3")
    _, _, expected = support.gradients(randomised(*common, "lora.dropout=0.5"))
    assert_close(support.gradients(randomised(*common, "lora.dropout=0.5", mode))[2], expected, 1e-6)


@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.1), ("fp16", 0.02), ("cbfloat16", 0.03)])
def test_16_bits_give_nearly_the_same_gradient(precision, tolerance):
    common = settings("llama", "sft", "lora.target_modules=[Linear]", TOKENS)
    expected, actual = (support.gradients(randomised(*common, f"precision={name}"))[2] for name in ("fp32", precision))
    for name, grad in expected.items():
        assert (actual[name] - grad).norm() < tolerance * grad.norm(), name


@pytest.mark.parametrize("layer", [torch.nn.Linear(5, 4), Linear(5, 4, std=1)])
def test_a_plugin_may_give_a_layer_more_dimensions(layer):
    torch.manual_seed(0)
    factors, x = Factors(5, 4, rank=2, scale=3).to_empty(device="cpu"), torch.randn(2, 3, 5, requires_grad=True)
    for parameter in (*layer.parameters(), *factors.parameters()):
        parameter.data.normal_()
    LinearAdapter([factors]).hang_on(layer)
    results = layer(x), x @ (layer.weight + 3 * factors.b @ factors.a).T + layer.bias
    assert_close(*((y, *torch.autograd.grad(y.square().sum(), (x, factors.a, factors.b))) for y in results))


def test_dropout_acts_in_training_only():
    jobs = [randomised(*settings("llama", "classify", *LORA, f"lora.dropout={rate}")) for rate in (0, 0.5)]
    assert support.gradients(jobs[0])[0] != pytest.approx(support.gradients(jobs[1])[0], rel=1e-3)
    assert np.array_equal(*map(support.logits, jobs))


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        ("TransformerDecoderLayer,Linear", {"c_attn", "c_proj", "c_fc"}),
        ("Linear,MultiheadAttention", {"c_attn", "c_proj"}),
        ("FeedForwardNetwork,Gpt2Model", {"c_fc", "c_proj"}),
        ("Embedding", {"wte", "wpe"}),
        ("Linear", {"c_attn", "c_proj", "c_fc", "lm_head"}),
    ],
)
def test_target_modules_are_classes_that_all_lie_on_the_path(classes, expected):
    job = support.job(*settings("gpt2", "lm", f"lora.target_modules=[{classes}]"))
    assert {target.stored.rpartition(".")[2] for target in job.adaptation.records} == expected


@pytest.mark.parametrize(
    ("family", "key", "message"),
    [
        ("gpt2", "lora.target_modules=[c_attn]", "TransformerDecoderLayer.*use lora.target_names"),
        ("gpt2", "lora.target_names=[c_fc,q_proj]", "'q_proj' matches no .* c_attn"),
        ("gpt2", "lora.fan_in_fan_out=false", r"as \[in, out\]"),
        ("gpt2", "lora=[{r:2},{target_names:[c_fc]}]", "earlier ones"),
        ("bert", "lora.target_names=[word_embeddings]", "would untie"),
    ],
)
def test_what_cannot_work_is_refused_before_training(family, key, message):
    with pytest.raises(zoo.ZooError, match=message):
        support.job(*settings(family, "lm" if family == "gpt2" else "mlm", key))
