"""Ends training runs early."""

import signal
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

from support import run_train
from zoo.run.journal import Journal


@contextmanager
def after_step(step, action):
    """`action` is called once the step has been logged."""
    add = Journal.add

    def add_and_act(journal, row):
        add(journal, row)
        if row["step"] == step and "eval" not in row:
            action()

    with patch.object(Journal, "add", add_and_act):
        yield


def stop_at(step, *overrides):
    with after_step(step, lambda: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit, match="143"):
        run_train(*overrides)


def crash_at(step, *overrides):
    with after_step(step, lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        run_train(*overrides)


def checkpoints(out="out"):
    return sorted(path.name for path in Path(out).glob("checkpoints/*"))


def outcome(out="out"):
    """What must not depend on interruptions."""
    paths = [Path(out, "metrics.jsonl"), *Path(out, "model").rglob("*"), *Path(out, "adapter").rglob("*")]
    return {path.relative_to(out): path.read_bytes() for path in paths if path.is_file()}
