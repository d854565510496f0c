import json
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import support
from support import ROWS, assert_close, job, reference, run_eval, run_train, write_rows
from zoo.data import Example
from zoo.errors import ZooError


def labelled(*labels, name="rows.jsonl"):
    return write_rows([{"text": f"row {index}", "label": label} for index, label in enumerate(labels)], name)


def targets(*overrides, trains=False):
    return [example.target for example in support.examples(job(*overrides, trains=trains))]


def test_labels_are_saved_and_matched_by_name():
    run_train("model=bert-tiny", "head=classify", f"data.train={labelled('pos', 'neg', 'Pos', 'mixed')}")
    assert json.loads(Path("out/model/config.json").read_text())["id2label"] == {"0": "mixed", "1": "neg", "2": "pos"}
    assert targets("checkpoint=out/model", f"data.eval={labelled(' POS', 'neg')}") == [2, 1]
    # Nobody chose the order of these labels, so a number says nothing about which is meant.
    with pytest.raises(ZooError, match="line 1: the label '0' is not one of the model's: mixed, neg, pos"):
        targets("checkpoint=out/model", f"data.eval={labelled(0, 1)}")


def test_numbers_are_one_label_however_they_are_written():
    data = labelled(10, "2", 2.0, " 2", "10.0", "007")
    ours = job("model=bert-tiny", "head=classify", f"data.train={data}")
    assert ours.config.head.labels == ["2", "007", "10"]
    assert [example.target for example in support.examples(ours)] == [2, 0, 0, 0, 2, 1]


def test_every_unknown_label_is_named():
    reference("bert")
    with pytest.raises(ZooError, match=r"line 2: the label 'x'.*line 3, line 4\). Also unknown: 'y'\."):
        targets("checkpoint=reference", f"data.eval={labelled('good', 'x', 'y', 'x')}")


def test_numbers_stand_for_the_labels_of_a_foreign_checkpoint():
    reference("bert")
    assert targets("checkpoint=reference", f"data.eval={labelled(2, 0, 'fair')}") == [2, 0, 1]


def test_a_trained_head_is_kept_replaced_or_refused_by_its_labels():
    reference("bert")
    assert job("checkpoint=reference", f"data.train={labelled('good', 'bad')}").task.inherits
    assert not job("checkpoint=reference", f"data.train={labelled('cat', 'dog')}").task.inherits
    with pytest.raises(ZooError, match="line 2: the label 'god'"):
        targets("checkpoint=reference", f"data.train={labelled('good', 'god')}", trains=True)
    with pytest.raises(ZooError, match="would be random"):
        targets("checkpoint=reference", f"data.eval={labelled('good')}", "head.labels=[good,fair,bad]")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, {"text": "x"}, {"text": "y", "label": " "}], r"line 8: 'label' holds no usable label \(and 1 more"),
        ([*ROWS, {"label": "bad"}], "line 8: 'text' is missing"),
        ([*ROWS, {"text": "", "label": "bad"}], "line 8: 'text' is empty"),
        (ROWS[:1], "two or more different labels"),
    ],
)
def test_unusable_rows_are_named_before_training(rows, message):
    with pytest.raises(ZooError, match=message):
        run_train("model=gpt2-tiny", "head=classify", f"data.train={write_rows(rows)}")
    assert not Path("out").exists()


def test_metrics():
    task = job("model=bert-tiny", "head=classify", f"data.train={write_rows()}").task
    examples = [Example(np.array([1]), target=target) for target in (0, 0, 0, 1, 1)]
    # Label 0 has precision 1 and recall 2/3, label 1 has 2/3 and 1, and label 2 never occurs.
    assert task.metrics({}, examples, np.eye(3)[[0, 0, 1, 1, 1]]) == pytest.approx({"accuracy": 0.8, "f1": 0.8})


def test_the_mnli_recipe_is_saved_so_that_transformers_computes_the_same():
    base = reference("gpt2", "lm", vocab_size=257)
    names = ["neutral", "contradiction", "entailment"]
    rows = [{"premise": r["text"], "hypothesis": r["text"][::-1], "label": names[i % 3]} for i, r in enumerate(ROWS)]
    settings = "recipe=gpt2-mnli", "checkpoint=reference", f"data.train={write_rows(rows)}", "data.eval=rows.jsonl"

    start = job(*settings)
    start.load()
    table = start.model.embeddings.words.weight
    assert torch.equal(table[:257], base.transformer.wte.weight)
    assert table.shape[0] == 260
    assert 0 < table[257:].abs().max() <= 0.04

    # Measured on the model in memory, whose bias has not been folded.
    trained = run_train(*settings, "train.max_steps=5", "optimizer.lr=0.03")
    model, info = transformers.AutoModelForSequenceClassification.from_pretrained("out/model", output_loading_info=True)
    assert not any(info.values())
    tokenizer = transformers.AutoTokenizer.from_pretrained("out/model")
    batch = tokenizer(
        [f"{r['hypothesis']}<|sep|>{r['premise']}<|cls|>" for r in rows], padding=True, return_tensors="pt"
    )
    output = model(**batch, labels=torch.tensor([model.config.label2id[row["label"]] for row in rows]))
    assert model.config.id2label == {0: "entailment", 1: "neutral", 2: "contradiction"}
    assert output.loss.item() == pytest.approx(trained.metrics["loss"], abs=1e-5)

    assert run_eval("checkpoint=out/model", "data.eval=rows.jsonl").metrics == pytest.approx(trained.metrics, abs=1e-5)
    assert_close(support.logits(job("checkpoint=out/model", "data.eval=rows.jsonl", trains=False)), output.logits)
