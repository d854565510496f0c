"""Every family with every head that it supports, against transformers."""

import pytest
import torch
import transformers

import support
from support import REGISTRY, assert_close, inputs, job, reference, reference_loss, write_rows
from zoo.api import HeadConfig, ModelConfig

PAIRS = sorted(
    {
        (model.model_type, head.name)
        for model in REGISTRY.records(ModelConfig)
        for head in REGISTRY.records(HeadConfig)
        if head.output_kind in model.architectures
    }
)


def assert_same_gradients(model, head, *overrides):
    ours = job("checkpoint=reference", "model.dropout=0", *overrides)
    loss, norm, grads = support.gradients(ours)
    expected = reference_loss(model, head, ours.examples["train"])
    expected.backward()
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    expected_grads = {name: parameter.grad for name, parameter in model.named_parameters()}
    assert_close(grads, expected_grads)
    assert norm == pytest.approx(torch.nn.utils.get_total_norm(expected_grads.values()).item(), rel=1e-4)


@pytest.mark.parametrize("kernel", ["default", "compatible"])
@pytest.mark.parametrize(("family", "head"), PAIRS)
def test_loss_and_gradients(family, head, kernel):
    assert_same_gradients(reference(family, head), head, f"data.train={write_rows()}", f"attention_kernel={kernel}")


@pytest.mark.parametrize(
    ("family", "head", "settings"),
    [
        ("gpt2", "lm", {"tie_word_embeddings": False, "n_inner": 40, "activation_function": "relu"}),
        ("bert", "classify", {"hidden_act": "gelu_new", "layer_norm_eps": 0.1}),
    ],
)
def test_options_of_a_family(family, head, settings):
    assert_same_gradients(reference(family, head, **settings), head, f"data.train={write_rows()}")


@pytest.mark.parametrize("family", support.FAMILIES)
def test_logits_of_pairs_tokenised_by_transformers(family):
    model = reference(family)
    rows = [{"premise": row["text"], "hypothesis": row["text"][::-1], "label": row["label"]} for row in support.ROWS]
    ours = job("checkpoint=reference", f"data.eval={write_rows(rows)}", "data.max_length=40", trains=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    encoded = [
        tokenizer(r["premise"], r["hypothesis"], truncation=True, max_length=40, return_tensors="pt") for r in rows
    ]
    assert_close(support.logits(ours), torch.cat([model(**row).logits for row in encoded]))


def test_next_token_logits():
    model = reference("gpt2", "lm")
    ours = job("checkpoint=reference", f"data.train={write_rows()}")
    ours.executor()
    for example in ours.examples["train"]:
        [batch] = support.batches(ours, [example])
        x = batch.tokens.ids
        for stage in range(len(ours.model.eval().stages)):
            x = ours.model.run_stage(stage, x, batch.tokens)
        assert_close(ours.model.readout(x), model(**inputs(example)).logits[0])


@pytest.mark.parametrize(("family", "head"), PAIRS)
def test_twenty_steps_follow_the_reference(family, head):
    model = reference(family, head)
    settings = ["checkpoint=reference", f"data.train={write_rows()}", "model.dropout=0", "optimizer.eps=1e-6"]
    settings += ["train.max_steps=20", "train.batch_size=4", "train.shuffle=false", "optimizer.lr=2e-3"]
    settings += ["optimizer.weight_decay=0.1", "execution.micro_batch_size=3"]
    examples = job(*settings).examples["train"]
    support.run_train(*settings)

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
        loss = reference_loss(model, head, epoch[index % len(epoch)])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        expected = loss.item(), norm.item(), schedule.get_last_lr()[0]
        assert (row["loss"], row["grad_norm"], row["lr"]) == pytest.approx(expected, rel=1e-3, abs=1e-5)
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    assert max(row["grad_norm"] for row in rows) > 1

    saved, info = type(model).from_pretrained("out/model", output_loading_info=True)
    assert not any(info.values())
    assert_close(saved.state_dict(), model.state_dict(), 1e-3)


@pytest.mark.parametrize(("family", "head"), PAIRS)
def test_bf16_stays_near_fp32(family, head):
    reference(family, head)
    settings = "checkpoint=reference", f"data.train={write_rows()}", "model.dropout=0", "execution.micro_batch_size=4"
    (loss, norm, exact), (low_loss, _, low) = (
        support.gradients(job(*settings, f"precision={p}")) for p in ("fp32", "bf16")
    )
    assert low_loss == pytest.approx(loss, rel=0.02)
    assert 0 < torch.nn.utils.get_total_norm([low[name] - exact[name] for name in exact]) < 0.08 * norm


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("kernel", ["default", "compatible"])
@pytest.mark.parametrize(("family", "head"), PAIRS)
def test_cuda(family, head, kernel):
    settings = f"data.train={write_rows()}", f"attention_kernel={kernel}", "backend=cuda"
    assert_same_gradients(reference(family, head), head, *settings)
    support.run_train("checkpoint=reference", *settings, "precision=bf16", "train.max_steps=30", "optimizer.lr=1e-2")
    losses = [row["loss"] for row in support.read_rows()]
    assert losses[-1] < losses[0]
