from pathlib import Path

import pytest
from stopping import after_step, checkpoints, crash_at, outcome

import support
from support import read_rows, run_eval, run_train, write_rows
from zoo.errors import ZooError

RUN = "checkpoint=reference", "data.train=rows.jsonl", "data.eval=dev.jsonl", "train.batch_size=4", "train.epochs=8"
RUN += "optimizer.lr=1e-2", "model.dropout=0", "train.best_metric=loss"


@pytest.fixture(autouse=True)
def overfitting():
    """One held-out label contradicts the training data, so the loss falls and then rises."""
    support.reference("bert")
    write_rows()
    write_rows([*support.ROWS[:6], {**support.ROWS[6], "label": "fair"}], "dev.jsonl")


def losses(out="out"):
    return {row["step"]: row["eval"]["loss"] for row in read_rows(f"{out}/metrics.jsonl") if "eval" in row}


@pytest.mark.parametrize(("direction", "choose"), [("null", min), ("highest", max)])
def test_the_saved_model_is_the_best_one(direction, choose):
    result = run_train(*RUN, f"train.best_is={direction}")
    found = losses()
    assert list(found) == [*range(2, 17, 2)]
    assert result.best_step == choose(found, key=found.get)
    assert result.metrics["loss"] == found[result.best_step]
    assert run_eval("checkpoint=out/model", "data.eval=dev.jsonl").metrics == pytest.approx(result.metrics)
    assert checkpoints() == []


def test_stopping_early_survives_a_crash():
    run = *RUN, "train.patience=2", "train.save_every=1"
    result = run_train(*run, "out=straight")
    assert 2 < result.best_step == result.steps - 4 < 12
    crash_at(result.best_step, *run)
    crash_at(result.steps, *run)
    assert checkpoints() == [f"best-{result.best_step:08}", *(f"step-{result.steps - n:08}" for n in (2, 1))]
    with pytest.raises(ZooError, match=r"differs from it in data\.eval, train\.eval_every"):
        run_train(*run, "data.eval=rows.jsonl", "train.eval_every=1")
    assert run_train(*run).metrics == result.metrics
    assert outcome() == outcome("straight")
    assert "<th scope" in Path("out/report.html").read_text()


def test_a_damaged_best_model_is_never_handed_out():
    crash_at(16, *RUN, "train.save_every=1")
    best, *_ = checkpoints()
    Path("out/checkpoints", best, "model/model.safetensors").write_bytes(b"")
    assert run_train(*RUN).best_step == 16


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.best_metric=acuracy", "Did you mean 'accuracy'"),
        ("data.eval=null", "no data to evaluate on"),
        ("train.best_metric=null", "need a metric to judge by"),
    ],
)
def test_mistakes_show_before_training(setting, message):
    with after_step(1, pytest.fail), pytest.raises(ZooError, match=message):
        run_train(*RUN, "train.patience=1", setting)
