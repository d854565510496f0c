import json
import math
import weakref
from pathlib import Path

import pytest

import support
import zoo
from support import read_rows, reference, run_eval, run_train, write_rows
from zoo.errors import ZooError
from zoo.execution.snapshot import Snapshot
from zoo.run.output import Output

TINY = "model=gpt2-tiny", "head=lm", "data=synthetic", "data.max_length=16", "train.batch_size=4", "train.max_steps=4"


def weights(out="out"):
    return Path(out, "model/model.safetensors").read_bytes()


def test_the_files_in_out():
    run_train(*TINY, "train.eval_every=2")
    rows = read_rows()
    assert [(row["step"], "eval" in row) for row in rows] == [
        (1, False),
        (2, False),
        (2, True),
        (3, False),
        (4, False),
        (4, True),
    ]
    assert rows[0].keys() == {"step", "loss", "grad_norm", "lr", "lm_loss"}
    result = json.loads(Path("out/result.json").read_text())
    assert (result["steps"], result["tokens"], result["metrics"]) == (4, 4 * 4 * 16, rows[-1]["eval"])
    assert result["metrics"]["perplexity"] == pytest.approx(math.exp(result["metrics"]["loss"]))
    assert result["seconds"] > 0
    assert result["peak_memory_bytes"] > 1e7
    assert run_eval("checkpoint=out/model", "data=synthetic").metrics == result["metrics"]


def test_the_saved_config_repeats_the_run_bit_for_bit():
    run_train(*TINY, "schedule=cosine", "seed=5")
    run_train("recipe=out/config.yaml", "out=again", "train.eval_every=1")
    run_train("recipe=out/config.yaml", "out=other", "seed=6")
    assert weights() == weights("again") != weights("other")


@pytest.mark.parametrize(("model", "head"), [("bert-tiny", "classify"), ("gpt2-tiny", "classify"), ("gpt2-tiny", "lm")])
def test_synthetic_data_is_learned(model, head):
    settings = f"model={model}", f"head={head}", "train.batch_size=32", "train.max_steps=60", "optimizer.lr=4e-3"
    result = run_train(*TINY, *settings)
    assert result.metrics["loss"] < read_rows()[0]["loss"] / 2


def test_plain_text_is_cut_into_windows():
    model = support.reference("gpt2", "lm")
    Path("book.txt").write_text("abcd\n\nefghijk")
    ours = support.job("checkpoint=reference", "data.eval=book.txt", "data.max_length=5", trains=False)
    assert [ours.tokenizer.backend.decode(e.ids.tolist()) for e in support.examples(ours)] == [
        "abcd\n",
        "\nefgh",
        "ijk",
    ]
    result = run_eval("checkpoint=reference", "data.eval=book.txt", "data.max_length=5")
    assert result.metrics["loss"] == pytest.approx(support.reference_loss(model, "lm", support.batches(ours)).item())


def test_a_finished_run_is_replaced_only_on_request():
    run_train(*TINY)
    first = weights()
    Path("out/notes.txt").write_text("mine")
    with pytest.raises(ZooError, match="overwrite=true"):
        run_train(*TINY)
    with pytest.raises(ZooError, match="holds a training run"):
        run_eval("checkpoint=out/model", "data=synthetic", "out=out", "overwrite=true")
    with pytest.raises(ZooError, match="diverged at step"):
        run_train(*TINY, "overwrite=true", "optimizer.lr=1e30")
    assert weights() == first
    run_train(*TINY, "checkpoint=out/model", "overwrite=true")
    assert weights() != first
    assert Path("out/notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["config.yaml", "model/mine.py"])
def test_files_of_the_user_are_never_replaced(name):
    Path("out", name).parent.mkdir(parents=True)
    Path("out", name).write_text("mine")
    with pytest.raises(ZooError, match="which zoo did not write"):
        run_train(*TINY, "overwrite=true")
    assert Path("out", name).read_text() == "mine"


def test_two_runs_cannot_share_a_folder():
    with Output(support.config(*TINY), trains=True).hold(), pytest.raises(ZooError, match="Another run"):
        run_train(*TINY)


def test_the_report_and_the_tensorboard_log():
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    rows = [
        {"text": text, "label": ["<script>{{ 6 * 7 }}</script>", "plain"][n % 2]}
        for n, text in enumerate(support.TEXTS)
    ]
    run_train(
        "model=bert-tiny",
        "head=classify",
        f"data.train={support.write_rows(rows)}",
        "data.eval=rows.jsonl",
        "train.epochs=3",
    )
    page = Path("out/report.html").read_text()
    assert ">&lt;script&gt;{{ 6 * 7 }}&lt;/script&gt;</th>" in page
    assert page.count("<polyline") == 3
    assert not any(outside in page for outside in ("<script", "src=", "href=", "url("))
    events = event_accumulator.EventAccumulator("out/tensorboard").Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(
        [row["loss"] for row in read_rows()[:3]]
    )


@pytest.mark.parametrize(
    "overrides", [[], ["execution=phased", "execution.vocab_steps=2"], ["lora.r=2", "precision=bf16"]]
)
def test_a_finished_run_holds_no_weights(overrides, monkeypatch):
    """Otherwise a sweep, or a program that trains several times, would run out of memory."""
    held, fill = weakref.WeakSet(), Snapshot.fill

    def noting(snapshot, state):
        held.update(piece for weight in snapshot._weights.values() for piece in weight.pieces)
        fill(snapshot, state)
        assert held

    monkeypatch.setattr(Snapshot, "fill", noting)
    reference("gpt2", "lm")
    zoo.train("checkpoint=reference", f"data.train={write_rows()}", "out=out", "backend=cpu", *overrides)
    assert not held
