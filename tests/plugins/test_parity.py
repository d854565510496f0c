"""Every family with every head that it supports, against transformers."""

from pathlib import Path

import pytest
import torch
import transformers

import support
from support import FAMILIES, REGISTRY, assert_close, inputs, job, reference, reference_loss, rows_for, write_rows
from zoo.api import HeadConfig, ModelConfig, ZooError
from zoo.run.evaluate import run_all
from zoo.run.saving import save
from zoo_plugins.backends.cpu.choices import Choices

PAIRS = sorted(
    {
        (model.model_type, head.name)
        for model in REGISTRY.records(ModelConfig)
        for head in REGISTRY.records(HeadConfig)
        if head.output_kind in model.architectures
    }
)
SOME = [("bert", "classify"), ("gpt2", "classify"), ("gpt2", "lm"), ("qwen3", "sft"), ("modernbert", "mlm")]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 75, "rope_theta": 100.0}
LLAMA3 = YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}


def settings(head):
    return "checkpoint=reference", "model.dropout=0", f"head={head}", f"data.train={write_rows(rows_for(head))}"


def assert_same_gradients(model, head, *overrides):
    ours = job(*settings(head), "execution.micro_batch_size=4", *overrides)
    loss, norm, grads = support.gradients(ours)
    expected = reference_loss(model, head, support.batches(ours))
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    assert_close(grads, support.reference_gradients(model))
    assert norm == pytest.approx(torch.nn.utils.get_total_norm(grads.values()).item(), rel=1e-4)
    return ours


def reference_outputs(model, head, example):
    output = model(**inputs(example))
    match head:
        case "tag":
            return output.logits[0, example.target.positions]
        case "qa":
            return torch.stack([output.start_logits[0], output.end_logits[0]], 1)
        case "lm":
            losses = torch.nn.functional.cross_entropy(
                output.logits[0, :-1], inputs(example)["input_ids"][0, 1:], reduction="none"
            )
            return torch.cat([losses, torch.tensor([-1.0])])  # The last token has no target.
    return output.logits[0]


@pytest.mark.parametrize(("family", "head"), PAIRS)
def test_outputs_loss_gradients_and_the_saved_folder(family, head):
    model = reference(family, head)
    ours = assert_same_gradients(model, head)

    save(ours, Path())
    Path("model").rename("saved")
    saved, info = getattr(transformers, support.HEADS[head][0]).from_pretrained("saved", output_loading_info=True)
    # transformers gives a bare BERT or RoBERTa a pooler, which no embedding goes through.
    assert not [name for names in info.values() for name in names if not (head == "embed" and "pooler" in name)]
    batches = support.batches(ours)
    with torch.no_grad():
        assert_close(reference_loss(saved, head, batches), reference_loss(model, head, batches))
        if head in ("classify", "multilabel", "regress", "tag", "qa", "nsp", "lm"):
            examples = support.examples(ours)
            for example, row in zip(examples, run_all(ours, examples)[1], strict=True):
                assert_close(torch.tensor(row), reference_outputs(model, head, example))


@pytest.mark.parametrize("family", FAMILIES)
def test_the_compatible_kernel(family):
    assert_same_gradients(reference(family, "tag"), "tag", "attention_kernel=compatible")


@pytest.mark.parametrize(
    ("family", "head", "options"),
    [
        ("gpt2", "lm", {"tie_word_embeddings": False, "n_inner": 40, "activation_function": "relu"}),
        ("bert", "mlm", {"hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
        ("bert", "classify", {"hidden_act": "quick_gelu"}),
        ("roberta", "classify", {"pad_token_id": 1, "hidden_act": "relu"}),
        (
            "modernbert",
            "classify",
            dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], True)
            | {"classifier_pooling": "cls"},
        ),
        ("modernbert", "mlm", {"layer_types": ["sliding_attention", "full_attention"], "local_rope_theta": 50.0}),
        ("llama", "lm", {"attention_bias": True, "mlp_bias": True, "head_dim": 16, "pad_token_id": 0}),
        ("llama", "lm", {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0}}),
        ("llama", "lm", {"rope_parameters": LLAMA3}),
        ("qwen3", "lm", {"rope_parameters": YARN, "attention_bias": True}),
    ],
)
def test_options_of_a_family(family, head, options):
    assert_same_gradients(reference(family, head, **options), head)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic.* is not implemented"),
        ({"rope_parameters": YARN | {"mscale": 1}}, "mscale is not implemented"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
    ],
)
def test_what_llama_lacks_is_refused_by_name(changes, message):
    reference("llama", "lm")
    support.edit_json("reference/config.json", **changes)
    with pytest.raises(ZooError, match=message):
        job(*settings("lm"))


@pytest.mark.parametrize("family", ["bert", "distilbert", "gpt2"])
def test_logits_of_pairs_tokenised_by_transformers(family):
    model = reference(family)
    rows = [{"premise": row["text"], "hypothesis": row["text"][::-1], "label": row["label"]} for row in support.ROWS]
    ours = job("checkpoint=reference", f"data.eval={write_rows(rows)}", "data.max_length=40", trains=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    encoded = [
        tokenizer(r["premise"], r["hypothesis"], truncation=True, max_length=40, return_tensors="pt") for r in rows
    ]
    assert_close(support.logits(ours), torch.cat([model(**row).logits for row in encoded]))


@pytest.mark.parametrize(("family", "head"), SOME)
def test_twenty_steps_follow_the_reference(family, head):
    model = reference(family, head)
    overrides = [*settings(head), "optimizer.eps=1e-6", "optimizer.lr=2e-3", "optimizer.weight_decay=0.1"]
    overrides += ["train.max_steps=20", "train.batch_size=4", "train.shuffle=false", "execution.micro_batch_size=3"]
    support.run_train(*overrides)
    ours = job(*overrides)
    examples = support.examples(ours)

    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, lr=2e-3, eps=1e-6)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 2, 20)
    epoch = [examples[start : start + 4] for start in range(0, len(examples), 4)]
    rows = support.read_rows()
    assert [row["step"] for row in rows] == list(range(1, 21))
    for index, row in enumerate(rows):
        loss = reference_loss(model, head, support.batches(ours, epoch[index % len(epoch)], row["step"]))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        expected = loss.item(), norm.item(), schedule.get_last_lr()[0]
        assert (row["loss"], row["grad_norm"], row["lr"]) == pytest.approx(expected, rel=1e-3, abs=1e-5)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    assert max(row["grad_norm"] for row in rows) > 1
    assert_close(type(model).from_pretrained("out/model").state_dict(), model.state_dict(), 1e-3)


@pytest.mark.parametrize(("family", "head"), SOME)
@pytest.mark.parametrize("native", [False, True])
def test_bf16_stays_near_fp32(family, head, native, monkeypatch):
    """Both as on a processor with bf16 instructions and as on one without, whichever this is."""
    monkeypatch.setattr(Choices, "for_this_machine", lambda: Choices({}, "slabs", "slabs", native))
    reference(family, head)
    jobs = (job(*settings(head), "execution.micro_batch_size=4", f"precision={name}") for name in ("fp32", "bf16"))
    (loss, norm, exact), (low_loss, _, low) = map(support.gradients, jobs)
    assert low_loss == pytest.approx(loss, rel=0.02)
    assert 0 < torch.nn.utils.get_total_norm([low[name] - exact[name] for name in exact]) < 0.08 * norm


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kernel", ["default", "compatible"])
@pytest.mark.parametrize(("family", "head"), SOME)
def test_cuda(family, head, kernel):
    overrides = f"attention_kernel={kernel}", "backend=cuda"
    assert_same_gradients(reference(family, head), head, *overrides)
    support.run_train(*settings(head), *overrides, "precision=bf16", "train.max_steps=30", "optimizer.lr=1e-2")
    losses = [row["loss"] for row in support.read_rows()]
    assert losses[-1] < losses[0]
