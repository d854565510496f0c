import multiprocessing
import os
import shutil
import signal
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from ranks import on_ranks
from stopping import after_step, checkpoints, crash_at, outcome, stop_at

import support
from support import REGISTRY, edit_json, read_rows, reference, run_train, write_rows
from zoo.errors import ZooError
from zoo.run.identity import Identity
from zoo.run.train import train
from zoo_plugins.backends.cpu.backend import CpuBackend

DATA = "checkpoint=reference", "data.train=rows.jsonl", "data.eval=rows.jsonl"
# Seven rows in threes: an epoch ends with every third step.
RUN = *DATA, "train.batch_size=3", "train.max_steps=12", "optimizer.lr=1e-2"
SHORT = *RUN, "train.max_steps=4"
# Overflows whenever the scale has grown.
SCALED = "precision=fp16 precision.initial_loss_scale=8e6 precision.max_loss_scale=1e9 precision.steps_per_increase=2"


@pytest.fixture(autouse=True)
def source():
    reference("bert", "mlm")
    write_rows()


def in_fork(function):
    if torch.cuda.is_available():
        pytest.skip("autograd cannot be forked where there is a GPU")
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    assert process.exitcode == 0


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "execution=phased execution.store=disk execution.vocab_steps=3 optimizer=adafactor",
        f"head=classify optimizer=sgd execution.layers.block0.accumulate=[] {SCALED}",
        "lora.r=2 lora.dropout=0.3 precision=bf16",
    ],
    ids=["full", "phased", "scaled", "lora"],
)
def test_a_run_in_three_processes_equals_one_that_was_never_stopped(settings):
    run = *RUN, "model.dropout=0.2", "execution.micro_batch_size=2", "train.eval_every=5", *settings.split()
    in_fork(lambda: stop_at(5, *run))
    in_fork(lambda: stop_at(9, *run))
    assert checkpoints() == ["step-00000005", "step-00000009"]
    resumed, straight = run_train(*run), run_train(*run, "out=straight")
    assert outcome() == outcome("straight")
    assert (resumed.tokens, resumed.metrics) == (straight.tokens, straight.metrics)
    assert not Path("out/checkpoints").exists()
    if "fp16" in settings:
        assert {"grad_norm" in row for row in read_rows() if row["step"] > 5 and "loss" in row} == {True, False}


def test_steps_after_the_checkpoint_are_logged_once_and_earlier_ones_are_not_run_again():
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    crash_at(8, *RUN, "train.save_every=2")
    assert checkpoints() == ["step-00000004", "step-00000006"]
    with Path("out/metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "lo')
    with after_step(6, pytest.fail):
        run_train("recipe=out/config.yaml")
    assert [row["step"] for row in read_rows()] == [*range(1, 13), 12]
    events = event_accumulator.EventAccumulator("out/tensorboard").Reload()
    assert [event.step for event in events.Scalars("train/loss")] == [*range(1, 13)]


def test_checkpoints_are_saved_by_time_but_not_for_the_last_step():
    crash_at(3, *SHORT)
    assert checkpoints() == []
    with patch("zoo.run.output.Output.publish"):
        run_train(*SHORT, "train.save_minutes=1e-9", "train.keep_checkpoints=1")
    assert checkpoints() == ["last-00000004", "step-00000003"]


def test_a_run_moves_between_modes_and_numbers_of_ranks():
    run = *RUN, "execution.micro_batch_size=1", "optimizer.eps=1e-5"

    def sharded_then_pipelined():
        # The signal reaches one rank, and stops both.
        with (
            after_step(6, lambda: os.environ["RANK"] == "1" and signal.raise_signal(signal.SIGINT)),
            pytest.raises(KeyboardInterrupt),
        ):
            run_train(*run, "execution.data_parallel=2", "execution.shard=true")
        stop_at(9, *run, "execution=pipeline", "execution.stages=2")

    stop_at(3, *run)
    on_ranks(2, sharded_then_pipelined)
    assert checkpoints() == ["step-00000006", "step-00000009"]
    run_train(*run, "execution=phased")
    run_train(*run, "out=straight")
    support.assert_close(support.weights(), support.weights("straight/model"))


def test_ranks_that_start_at_different_times_share_one_folder():
    def start():
        time.sleep(1.1 * int(os.environ["RANK"]))
        config = support.compose([*SHORT, "backend=cpu", "precision=fp32", "execution.data_parallel=2"], REGISTRY)
        train(config, REGISTRY)

    on_ranks(2, start)
    [out] = Path("runs").iterdir()
    assert [row["step"] for row in read_rows(out / "metrics.jsonl")] == [1, 2, 3, 4, 4]
    assert support.compose([f"recipe={out}/config.yaml"], REGISTRY).out == str(out)
    assert support.compose([], REGISTRY).out != support.compose([], REGISTRY).out


def test_what_the_machine_chose_is_kept(monkeypatch):
    run = *SHORT, "precision=auto"
    with monkeypatch.context() as first:
        first.setattr(CpuBackend, "micro_batch_tokens", 16)
        first.setattr(CpuBackend, "is_fast_at", lambda backend, dtype: False)
        stop_at(2, *run)
        run_train(*run, "out=straight")
    monkeypatch.setattr(CpuBackend, "is_fast_at", lambda backend, dtype: dtype == torch.bfloat16)
    shutil.copytree("out", "other")
    run_train(*run)
    assert outcome() == outcome("straight")
    run_train(*run, "seed=1", "out=other", "overwrite=true")
    assert support.compose(["recipe=other/config.yaml"], REGISTRY).precision.name == "bf16"


def test_a_change_that_alters_the_result_is_refused_by_name():
    stop_at(2, *SHORT)
    before = outcome()
    write_rows(support.ROWS[::-1], "reversed.jsonl")
    reference("bert", "mlm", "other", std=0.1)
    changes = "optimizer.lr=1 optimizer=lamb seed=1 train.max_steps=5 model.dropout=0.3 precision=bf16 checkpoint=other"
    for change in *changes.split(), "data.train=reversed.jsonl", "execution.layers.head.accumulate=[]":
        with pytest.raises(ZooError, match=f"differs from it in .*{'.'.join(change.split('=')[0].split('.')[:2])}"):
            run_train(*SHORT, change)
    Path("reversed.jsonl").replace("rows.jsonl")
    shutil.copy("other/model.safetensors", "reference")
    with pytest.raises(ZooError, match=r"differs from it in checkpoint, data\.train\."):
        run_train(*SHORT)
    with pytest.raises(ZooError, match="holds a training run"):
        support.run_eval(*DATA, "out=out", "overwrite=true")
    assert (outcome(), checkpoints()) == (before, ["step-00000002"])

    Path("out/checkpoints/notes.txt").write_text("mine")
    run_train(*SHORT, "overwrite=true")
    run_train(*SHORT, "out=straight")
    assert (outcome(), checkpoints()) == (outcome("straight"), ["notes.txt"])


def test_a_plugins_key_counts_and_a_younger_key_has_its_default():
    job = support.job(*SHORT)
    now = Identity.of(job, support.examples(job), None)
    older = replace(now, config=now.config | {"optimizer": {"name": "adamw", "lr": 1e-2}})
    assert older.conflicts(job.config, now) == []
    changed = replace(job.config, optimizer=replace(job.config.optimizer, eps=1.0))
    assert older.conflicts(changed, now) == ["optimizer.eps (was 1e-08)"]


def test_files_may_move_and_other_settings_change_even_with_overwrite(monkeypatch):
    monkeypatch.setenv("ROWS", "private.jsonl")
    shutil.copy("rows.jsonl", "private.jsonl")
    run_train(*SHORT, "out=straight")
    stop_at(2, *SHORT, "data.train=${oc.env:ROWS}", "out=first")
    assert b"private" not in Path("first/checkpoints/step-00000002/state.json").read_bytes()
    Path("first").rename("out")
    Path("reference").rename("moved")
    with after_step(1, pytest.fail):
        free = "train.eval_every=3", "train.save_every=1", "backend.threads=1", "execution.recompute=true"
        run_train(*SHORT, "checkpoint=moved", "overwrite=true", *free)
    torch.testing.assert_close(support.weights(), support.weights("straight/model"), atol=0, rtol=0)


def test_a_newer_format_is_refused():
    stop_at(2, *SHORT)
    edit_json("out/checkpoints/step-00000002/state.json", format_version=2)
    with pytest.raises(ZooError, match=r"format version 2, .* Upgrade"):
        run_train(*SHORT, "overwrite=true")
    assert checkpoints() == ["step-00000002"]
