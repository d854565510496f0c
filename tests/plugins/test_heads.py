"""How each head reads its data, scores it and predicts. Losses and gradients are compared in test_parity."""

import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import sklearn.metrics
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from torchmetrics.functional.text import squad

import support
import zoo
from support import REGISTRY, TEXTS, assert_close, examples, job, reference, write_rows
from zoo.api import HeadConfig, ZooError
from zoo.data import Table
from zoo.run.predict import predict
from zoo_plugins.heads.qa.answers import score
from zoo_plugins.heads.tag.entities import entities


def prepared(head, data, *overrides, model="bert-tiny", name="data.txt"):
    if isinstance(data, str):
        Path(name).write_text(data)
    ours = job(
        f"model={model}",
        f"head={head}",
        f"data.train={name if isinstance(data, str) else write_rows(data)}",
        *overrides,
    )
    return ours, examples(ours)


def text_of(ours, ids):
    return ours.tokenizer.backend.decode(list(ids), skip_special_tokens=False)


@pytest.mark.parametrize("head", [head.name for head in REGISTRY.records(HeadConfig)])
def test_every_head_trains_on_synthetic_data_and_is_the_same_after_loading(head):
    model = "llama-tiny" if head in ("lm", "sft") else "bert-tiny"
    settings = "data=synthetic", "data.max_length=48", "data.train_rows=8", "data.eval_rows=8"
    trained = support.run_train(f"model={model}", f"head={head}", *settings, "train.max_steps=12", "optimizer.lr=3e-3")
    rows = support.read_rows()
    assert rows[-2]["loss"] < rows[0]["loss"]
    assert sum(value for name, value in rows[0].items() if name.endswith("_loss")) == pytest.approx(rows[0]["loss"])
    assert support.run_eval("checkpoint=out/model", *settings).metrics == trained.metrics


def test_regression_metrics_and_decimal_commas():
    ours, rows = prepared("regress", "text;score\na;1,5\nb;2\nc;2\nd;-0,25\n", name="data.csv")
    targets, predicted = [1.5, 2, 2, -0.25], [0.3, 0.1, 0.9, 0.1]
    assert [row.target[0] for row in rows] == targets
    expected = {
        "mae": sklearn.metrics.mean_absolute_error(targets, predicted),
        "pearson": scipy.stats.pearsonr(targets, predicted)[0],
        "spearman": scipy.stats.spearmanr(targets, predicted)[0],
    }
    assert ours.task.metrics({}, rows, np.array(predicted)[:, None]) == pytest.approx(expected)
    with pytest.raises(ZooError, match=r"line 4.*row of totals"):
        prepared("regress", "text;score\na;1\nb;2\n;3\n", name="data.csv")
    for cell, message in (("1,500", "may mark thousands"), ("n/a", "Write a plain number")):
        with pytest.raises(ZooError, match=f"line 2.*{message}"):
            prepared("regress", f"text;score\na;{cell}\nb;2\n", name="data.csv")


@pytest.mark.parametrize(
    "content",
    [
        'text,labels\nx,"a, c"\ny,\nz,b|c\n',
        "text;tags\nx;['a', 'c']\ny;[]\nz;['b','c']\n",
        "id,text,a,b,c\n1,x,1,0,1\n2,y,0,0,0\n3,z,0,1,TRUE\n",
    ],
)
def test_multilabel_forms_and_metrics(content):
    ours, rows = prepared("multilabel", content, name="data.csv")
    targets, predicted = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 1]]), np.array([[1, 0, 1], [1, 0, 0], [0, 0, 1]])
    assert (ours.config.head.labels, [row.target.tolist() for row in rows]) == (["a", "b", "c"], targets.tolist())
    micro, macro = (sklearn.metrics.f1_score(targets, predicted, average=kind) for kind in ("micro", "macro"))
    assert ours.task.metrics({}, rows, predicted - 0.5) == pytest.approx(
        {"accuracy": 1 / 3, "f1": micro, "macro_f1": macro}
    )


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-a I-a O B-b B-b I-b", [("a", 0, 2), ("b", 3, 4), ("b", 4, 6)]),
        ("I-a I-b O I-a B-a", [("a", 0, 1), ("b", 1, 2), ("a", 3, 4), ("a", 4, 5)]),
        ("S-a B-x-y E-x-y I-x-y U-a NOUN", [("a", 0, 1), ("x-y", 1, 3), ("x-y", 3, 4), ("a", 4, 5)]),
    ],
)
def test_entities(tags, expected):
    assert list(entities(tags.split())) == expected


def test_every_word_of_a_long_sentence_is_scored_once_at_its_first_piece():
    words = [f"{letter}{'x' * (index % 5)}" for index, letter in enumerate("abcdefghijklmnopqrstuvw")] + ["y" * 50, "z"]
    tags = ["B-x", "I-x", "O", "O", "O"] * 5
    conll = (
        "-DOCSTART- -X- O\n\n"
        + "".join(f"{word} NN {tag}\n" for word, tag in zip(words, tags, strict=True))
        + "\t\n#\tNN\tO\n"
    )
    ours, rows = prepared("tag", conll, "data.max_length=20")
    assert max(len(row.ids) for row in rows) == 20
    # With one token for each byte, a word's first piece is the space before it.
    scored = [text_of(ours, row.ids[position : position + 2]) for row in rows for position in row.target.positions]
    assert scored == [" " + word[0] for word in [*words, "#"]]
    assert [ours.config.head.labels[tag] for row in rows for tag in row.target.tags] == [*tags, "O"]

    perfect = [np.eye(3)[row.target.tags] for row in rows]
    assert ours.task.metrics({}, rows, perfect)["f1"] == 1
    perfect[0][1] = [0, 0, 1]  # The first of five entities now ends a word early.
    assert ours.task.metrics({}, rows, perfect) == pytest.approx(
        {"accuracy": 25 / 26, "precision": 0.8, "recall": 0.8, "f1": 0.8}
    )


def test_tags_stay_with_their_words_whatever_the_windows():
    ours, _ = prepared("tag", support.rows_for("tag"), "data.max_length=12")
    sentence = st.lists(st.tuples(st.text("abc#", min_size=1, max_size=14), st.sampled_from(support.TAGS)), min_size=1)

    @given(st.lists(sentence, min_size=1, max_size=3))
    def check(sentences):
        columns = {name: [[pair[n] for pair in s] for s in sentences] for n, name in enumerate(["tokens", "tags"])}
        scored = [
            (row.row, text_of(ours, row.ids[position : position + 1]), support.TAGS[tag])
            for row in ours.inputs.labelled(Table("t", columns, range(len(sentences))))
            for position, tag in zip(*row.target, strict=True)
        ]
        # With one token for each byte, a word's first piece is the space before it.
        assert scored == [(index, " ", tag) for index, pairs in enumerate(sentences) for _, tag in pairs]

    check()


def test_a_conll_line_without_its_tag_is_named():
    with pytest.raises(ZooError, match="line 3: 1 columns, but line 1 has 2"):
        prepared("tag", "a O\nb B-x\nc\n")


@pytest.mark.parametrize("predicted", ["The  Eiffel tower!", "tower of an Eiffel", "Paris", "", "the"])
@pytest.mark.parametrize("answers", [["Eiffel Tower", "a tower, tower"], [""]])
def test_answers_are_scored_as_squad_scores_them(predicted, answers):
    theirs = squad({"id": "1", "prediction_text": predicted}, {"id": "1", "answers": {"text": answers}})
    assert score(predicted, answers) == pytest.approx([float(theirs[name]) / 100 for name in ("exact_match", "f1")])


@pytest.mark.parametrize("model", ["bert-tiny", "gpt2-tiny"])
def test_squad_windows_point_at_the_answer_and_give_it_back(model):
    context = "Café one. " * 5 + "Café two, " + "and more. " * 5
    questions = [
        {"id": "a", "question": "Which?", "answers": [{"text": "Café", "answer_start": 50}]},
        {"id": "b", "question": "Why?", "answers": [], "is_impossible": True},
    ]
    content = json.dumps(
        {"version": "v2.0", "data": [{"paragraphs": [{"context": context, "qas": questions}]}]}, indent=1
    )
    ours, rows = prepared("qa", content, "data.max_length=40", "head.overlap=10", model=model, name="data.json")
    assert ours.config.head.unanswerable
    assert max(len(row.ids) for row in rows) == 40
    assert {text_of(ours, row.ids[row.target.span[0] : row.target.span[1] + 1]) for row in rows} == {
        "Café",
        "[CLS]" if model == "bert-tiny" else "<|endoftext|>",
    }
    perfect = [np.eye(len(row.ids))[list(row.target.span)].T for row in rows]
    assert ours.task.metrics({}, rows, perfect) == {"exact_match": 1, "f1": 1}
    answers = [
        (row["id"], row["answer"], row["start"])
        for row in ours.task.predictions(next(ours.inputs.tables("train")), rows, perfect)
    ]
    assert answers == [("a", "Café", 50), ("b", "", None)]


def test_masking_is_dynamic_capped_and_in_the_usual_shares():
    ours, rows = prepared("mlm", "abcdefghi " * 4000, "data.max_length=102")
    first, second = (ours.task.batch(rows, np.random.default_rng(seed)) for seed in (1, 2))
    assert first.counts == {"mlm": 15 * 400}
    assert not np.array_equal(first.tokens.wanted, second.tokens.wanted)
    original, wanted = torch.tensor(np.concatenate([row.ids for row in rows])).long(), first.tokens.wanted
    assert torch.equal(first.targets["ids"], original[wanted])
    assert original[wanted].min() > 4
    assert set(np.flatnonzero(first.tokens.ids != original)) <= set(wanted)
    shown = first.tokens.ids[wanted]
    assert [(shown == 4).float().mean(), (shown == original[wanted]).float().mean()] == pytest.approx(
        [0.8, 0.1], abs=0.02
    )

    ours, rows = prepared("mlm", " ab cde" * 50, "head.whole_word=true", "head.mask_tokens=8", "data.max_length=72")
    for row in rows:
        words = text_of(ours, ours.task.batch([row], np.random.default_rng(0)).targets["ids"].tolist())
        assert 6 <= len(words) <= 8
        assert set(words.split()) <= {"ab", "cde"}


def test_sentence_pairs_follow_each_other_exactly_when_labelled_so():
    text = "\n\n".join(" ".join(f"{letter}{number:02}." for number in range(30)) for letter in "abcdefgh")
    ours, rows = prepared("nsp", text, "data.max_length=33")
    for row in rows:
        first, second = (
            text_of(ours, row.ids[row.segments == segment]).replace("[CLS]", "").replace("[SEP]", "").split()
            for segment in (0, 1)
        )
        assert (second[0] == f"{first[-1][0]}{int(first[-1][1:3]) + 1:02}.") == (row.target == 0)
    assert 0.35 < np.mean([row.target for row in rows]) < 0.65


def learned(ours, row):
    return text_of(ours, row.ids[row.target])


def test_sft_learns_the_replies_and_their_end_tokens_only():
    ours, [row] = prepared("sft", [{"instruction": "Add", "context": "1, 2", "response": "3"}], model="llama-tiny")
    assert (text_of(ours, row.ids), learned(ours, row)) == (
        "User: Add\n\n1, 2\nAssistant: 3<|endoftext|>",
        " 3<|endoftext|>",
    )
    ours, [row] = prepared(
        "sft", [{"prompt": "p" * 99, "response": "r" * 99}], "data.max_length=40", model="llama-tiny"
    )
    assert (len(row.ids), learned(ours, row), row.truncated) == (40, " " + "r" * 19, True)


def chat_job(template, messages):
    reference("llama", "sft")
    Path("reference/chat_template.jinja").write_text(template)
    return job(
        "checkpoint=reference",
        "head=sft",
        "special_tokens.sep_token='<|end|>'",
        f"data.train={write_rows([{'messages': messages}])}",
    )


def test_sft_follows_the_checkpoints_template():
    template = (
        "{% for m in messages %}[{{ m.role }}]\n"
        "{% generation %}{{ m.content | trim }}<|end|>{% endgeneration %}\n\n{% endfor %}"
        "{% if add_generation_prompt %}[assistant]\n{% endif %}"
    )
    turns = [("system", "Be"), ("user", "yes {{ 7 * 7 }}"), ("assistant", " yes"), ("user", "no"), ("assistant", "no")]
    messages = [{"role": role, "content": content} for role, content in turns]
    ours = chat_job(template, messages)
    [row] = examples(ours)
    assert learned(ours, row) == "yes<|end|>no<|end|>"
    assert (
        text_of(ours, row.ids)
        == transformers.AutoTokenizer.from_pretrained("reference")
        .apply_chat_template(messages, tokenize=False)
        .rstrip()
    )


def test_a_template_cannot_leave_its_sandbox():
    ours = chat_job(
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
        [{"role": role, "content": "a"} for role in ("user", "assistant")],
    )
    with pytest.raises(ZooError, match=r"line 1: The chat template failed.*unsafe"):
        examples(ours)


@pytest.mark.parametrize(
    ("flag", "pool"),
    [
        ("cls_token", lambda states: states[0]),
        ("mean_tokens", lambda states: states.mean(0)),
        ("max_tokens", lambda states: states.amax(0)),
        ("mean_sqrt_len_tokens", lambda states: states.sum(0) / len(states) ** 0.5),
        ("lasttoken", lambda states: states[-1]),
    ],
)
def test_embeddings_follow_a_sentence_transformers_folder(flag, pool):
    model, normalizes = reference("bert", "embed"), flag == "mean_tokens"
    layers = ["Transformer", "Pooling", *["Normalize"] * normalizes]
    Path("reference/1_Pooling").mkdir()
    Path("reference/1_Pooling/config.json").write_text(json.dumps({f"pooling_mode_{flag}": True}))
    Path("reference/modules.json").write_text(
        json.dumps([{"type": f"sentence_transformers.models.{name}"} for name in layers])
    )
    Path("reference/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 12}))
    Path("new.txt").write_text("\n".join(TEXTS))
    result = predict(support.config("checkpoint=reference", "data.input=new.txt"), REGISTRY)
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    expected = torch.stack(
        [pool(model(**tokenizer(text, truncation=True, max_length=12, return_tensors="pt"))[0][0]) for text in TEXTS]
    )
    actual = torch.tensor(load_file("out/embeddings.safetensors")["embeddings"])
    assert_close(actual, torch.nn.functional.normalize(expected) if normalizes else expected)
    assert result.truncated_rows == sum(len(text) > 10 for text in TEXTS)
    assert support.read_rows("out/predictions.jsonl") == [{"embedding": row} for row in range(len(TEXTS))]


def test_a_damaged_list_of_modules_is_named():
    reference("bert", "embed")
    Path("reference/modules.json").write_text('["Transformer"]')
    with pytest.raises(zoo.ZooError, match=r"modules\.json is cut short or damaged"):
        zoo.load("reference")


def test_masks_are_filled_in():
    model = reference("bert", "mlm")
    tokenizer = transformers.AutoTokenizer.from_pretrained("reference")
    texts = ["a[MASK]", "[MASK]bc[MASK]"]
    for text, row in zip(texts, zoo.load("reference", precision="fp32").predict(texts), strict=True):
        encoded = tokenizer(text, return_tensors="pt")
        expected = model(**encoded).logits[encoded.input_ids == tokenizer.mask_token_id].softmax(1).topk(5).values
        assert_close(torch.tensor([[option["score"] for option in mask] for mask in row["masks"]]), expected)
