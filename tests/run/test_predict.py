from pathlib import Path

import pytest
import torch
import transformers

import support
import zoo
from support import REGISTRY, TEXTS, assert_close, read_rows, reference
from zoo.run import predict


def run(*overrides):
    return predict.predict(support.config("checkpoint=reference", *overrides), REGISTRY)


def test_a_row_for_each_row_in_order_across_tables(monkeypatch):
    monkeypatch.setattr(predict, "TABLE_ROWS", 3)
    model = reference("bert")
    Path("new.csv").write_text("id;Review\n" + "".join(f"{index};{text}\n" for index, text in enumerate(TEXTS)))
    result = run("data.input=new.csv", "data.max_length=16")
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    encoded = tokenizer(TEXTS, padding=True, truncation=True, max_length=16, return_tensors="pt")
    expected, rows = model(**encoded).logits, read_rows("out/predictions.jsonl")
    assert_close(torch.tensor([row["logits"] for row in rows]), expected)
    assert_close(
        torch.tensor([[row["scores"][label] for label in support.LABELS] for row in rows]), expected.softmax(1)
    )
    assert [row["label"] for row in rows] == [support.LABELS[index] for index in expected.argmax(1)]
    assert (result.tokens, result.truncated_rows) == (encoded.attention_mask.sum(), 2)


def test_a_broken_line_is_found_before_any_work():
    reference("bert")
    Path("new.jsonl").write_text('{"text": "a"}\n' * 2000 + "{oops\n")
    with pytest.raises(zoo.ZooError, match="line 2001"):
        run("data.input=new.jsonl")
    assert not Path("out").exists()


@pytest.mark.parametrize("head", ["classify", "regress", "multilabel", "tag", "qa", "nsp"])
def test_an_untrained_head_is_refused(head):
    reference("bert", "mlm")
    with pytest.raises(zoo.ZooError, match="zoo train"):
        zoo.load("reference", head=head)


@pytest.mark.parametrize(
    ("family", "head", "row", "keys"),
    [
        ("bert", "classify", ("one", "two"), {"label", "scores", "logits"}),
        ("bert", "multilabel", "one", {"labels", "scores", "logits"}),
        ("llama", "regress", "one", {"value"}),
        ("bert", "tag", "Hello, world", {"tokens", "tags", "scores", "entities"}),
        ("bert", "qa", ("Who?", "Nobody came"), {"answer", "start", "end", "score"}),
        ("bert", "nsp", ("one", "two"), {"follows", "logits"}),
        ("gpt2", "lm", "one", {"loss", "perplexity", "targets"}),
    ],
)
def test_the_head_of_a_foreign_checkpoint_is_recognised_and_predicts(family, head, row, keys):
    reference(family, head)
    assert [prediction.keys() for prediction in zoo.load("reference").predict([row, row])] == [keys, keys]


def test_the_api_evaluates_rows_as_the_command_does_a_file():
    reference("bert")
    expected = support.run_eval("checkpoint=reference", f"data.eval={support.write_rows()}").metrics
    model = zoo.load(Path("reference"), "precision=fp32", backend="cpu")
    assert model.evaluate(support.ROWS) == model.evaluate("rows.jsonl") == expected


def test_the_second_text_of_a_pair_is_never_dropped():
    reference("bert")
    foreign = zoo.load("reference")
    assert foreign.predict(["a"]) != foreign.predict([("a", "b")])
    support.run_train("checkpoint=reference", f"data.train={support.write_rows()}")
    with pytest.raises(zoo.ZooError, match="holds pairs of texts"):
        zoo.load("out/model").predict([("a", "b")])
