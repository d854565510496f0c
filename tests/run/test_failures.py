"""Each failure ends in a short message, and the run can go on from its last good state."""

import errno
import os
import signal
from functools import cache
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
import torch
from stopping import after_step, checkpoints, crash_at, outcome

import support
from support import run_train
from zoo.errors import ZooError
from zoo.execution.executor import Executor
from zoo.execution.gradient import Gradient

RUN = "model=gpt2-tiny", "model.num_layers=1", "head=lm", "data=synthetic", "data.max_length=8"
RUN += "data.train_rows=8", "data.eval_rows=4", "train.batch_size=2", "train.max_steps=5", "train.save_every=2"
BOTH = ["step-00000002", "step-00000004"]
COMPOSED = cache(support.config)


@pytest.fixture(autouse=True)
def composed_once(monkeypatch):
    """Composing a config takes longer than these runs."""
    monkeypatch.setattr(support, "config", COMPOSED)


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    with patch.dict(os.environ, ZOO_CACHE_DIR=str(tmp_path_factory.mktemp("cache"))):
        return outcome(run_train(*RUN, f"out={tmp_path_factory.mktemp('straight')}").out)


def flip(path, position=-1):
    content = bytearray(path.read_bytes())
    content[position] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("state.safetensors", flip),
        ("state.json", lambda path: path.write_bytes(b"\xff")),
        ("metrics.jsonl", Path.unlink),
        ("SHA256SUMS", lambda path: path.write_bytes(b"")),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(name, spoil, straight):
    crash_at(5, *RUN)
    spoil(Path("out/checkpoints/step-00000004", name))
    with after_step(2, pytest.fail), patch("logging.Logger.warning") as warn:
        run_train(*RUN)
    assert "step-00000004 is damaged" in warn.call_args[0][0]
    assert outcome() == straight


def test_starting_again_for_want_of_a_sound_checkpoint_is_the_users_choice(straight):
    crash_at(3, *RUN)
    flip(Path("out/checkpoints/step-00000002/state.safetensors"))
    with pytest.raises(ZooError, match=r"Every checkpoint .* is damaged"):
        run_train(*RUN)
    run_train(*RUN, "overwrite=true")
    assert outcome() == straight


@pytest.mark.parametrize(("step", "left"), [(4, BOTH[:1]), (5, BOTH)], ids=["checkpoint", "model"])
def test_a_full_disk(step, left, straight):
    full = patch("zoo.checkpoint.LazyTensor.write", side_effect=OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)))
    try:
        with after_step(step, full.start), pytest.raises(ZooError, match="No room to write in out"):
            run_train(*RUN)
    finally:
        full.stop()
    assert checkpoints() == left
    run_train(*RUN)
    assert outcome() == straight


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda *_: torch.empty(1 << 60, dtype=torch.uint8), "Out of memory. `zoo plan`"),
        (lambda *_: np.empty(1 << 60, np.uint8), "Out of memory. `zoo plan`"),
        (
            Mock(side_effect=torch.OutOfMemoryError("CUDA out of memory. Tried to allocate")),
            "Out of memory. `zoo plan`",
        ),
        (lambda *_: Gradient(torch.tensor([1.0, torch.nan]), [0], 1, ["lm"], 1), "diverged at step 3"),
    ],
    ids=["torch", "numpy", "cuda", "nan"],
)
def test_a_failed_step_leaves_the_checkpoint_before_it(backward, message, straight, monkeypatch):
    with monkeypatch.context() as failing, pytest.raises(ZooError, match=message):  # noqa: SIM117
        with after_step(2, lambda: failing.setattr(Executor, "backward", backward)):
            run_train(*RUN)
    assert checkpoints() == BOTH[:1]
    run_train(*RUN)
    assert outcome() == straight


def test_a_failed_evaluation_leaves_the_model(straight):
    with patch.object(Executor, "evaluate", side_effect=MemoryError), pytest.raises(ZooError, match="Out of memory"):
        run_train(*RUN)
    saved = Path("out/checkpoints/last-00000005/model/model.safetensors").read_bytes()
    assert saved == straight[Path("model/model.safetensors")]


def test_ctrl_c_ends_an_evaluation_and_costs_no_step(straight):
    evaluate, handler = Executor.evaluate, signal.getsignal(signal.SIGINT)

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGINT)
        return evaluate(*arguments)

    with patch.object(Executor, "evaluate", interrupted), pytest.raises(KeyboardInterrupt):
        run_train(*RUN)
    assert signal.getsignal(signal.SIGINT) is handler
    with patch.object(Executor, "backward", pytest.fail):
        run_train(*RUN)
    assert outcome() == straight


def test_a_second_ctrl_c_does_not_wait():
    with (
        after_step(3, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]),
        pytest.raises(KeyboardInterrupt),
    ):
        run_train(*RUN)
    assert checkpoints() == BOTH[:1]
