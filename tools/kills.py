"""Kills training and conversion with SIGKILL at random moments, and checks that nothing is lost.

    python tools/kills.py [--kills 200] [--seed 0] [--only CASE ...]

A job is started again and again until it finishes, and must then have written what an undisturbed one writes. Half of
the kills come after a random time, and half just before a random operation on a file. Needs `fork`.
"""

import argparse
import io
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch

from zoo.config.compose import compose
from zoo.config.entries import Command
from zoo.errors import ZooError
from zoo.registry import Registry
from zoo.run.checkpoints import Checkpoints, damage
from zoo.run.train import train

_OUT = Path("out")
_FILE_EVENTS = {"open", "os.rename", "os.remove", "os.mkdir", "os.rmdir"}
_DATA = "backend=cpu precision=fp32 data=synthetic data.max_length=8 data.train_rows=10 data.eval_rows=4"
_RUN = f"{_DATA} train.batch_size=4 train.max_steps=7 execution.micro_batch_size=2 optimizer.lr=1e-2 model.dropout=0.1"
_SOURCE = f"{_RUN} model=bert-tiny model.num_layers=1 head=mlm out=source"
_TUNING = f"{_RUN} checkpoint=source/model out={_OUT}"
# Those that overwrite start with the source's files in `out`.
CASES = {
    "full": f"train {_TUNING} train.save_every=1",
    "lora-best": f"train {_TUNING} lora.r=2 train.save_every=2 train.best_metric=loss train.eval_every=2",
    "phased-overwrite": f"train {_TUNING} execution=phased execution.store=disk train.save_every=2 overwrite=true",
    "convert": f"convert source/model {_OUT}/model --shard-size 50KB",
    "convert-overwrite": f"convert source/model {_OUT}/model --dtype bf16 --overwrite",
}

Files = dict[str, bytes]


@dataclass(frozen=True)
class Case:
    job: Callable[[], object]
    overwrites: bool

    def reset(self) -> None:
        shutil.rmtree(_OUT, ignore_errors=True)
        shutil.copytree("source", _OUT) if self.overwrites else _OUT.mkdir()

    def attempt(self, seconds: float | None = None, operation: int | None = None) -> tuple[bool, int]:
        """Whether the job was killed, and its operations on files if it was not."""
        context = multiprocessing.get_context("fork")
        operations = context.RawValue("i")

        def audit(event: str, _arguments: object) -> None:
            if event in _FILE_EVENTS:
                operations.value += 1
                if operations.value == operation:
                    os.kill(os.getpid(), signal.SIGKILL)

        def victim() -> None:
            tempfile.tempdir = str(Path.cwd())  # A killed job cannot clear up.
            sys.addaudithook(audit)
            try:
                _quietly(self.job)
            except ZooError as error:
                # It was killed after it had finished.
                if not any(words in str(error) for words in ("holds a finished run", "exists. Choose another")):
                    raise

        process = context.Process(target=victim)
        process.start()
        process.join(seconds)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), "the job failed"
        return process.exitcode != 0, operations.value


def run(names: Sequence[str], kills: int, seed: int) -> Iterator[tuple[str, Counter[str]]]:
    """In the current folder. Raises AssertionError at the first loss."""
    registry, chance = Registry.discover(), random.Random(seed)
    _quietly(_case(f"train {_SOURCE}", registry).job)
    for number, name in enumerate(names):
        yield name, _torment(_case(CASES[name], registry), len(range(number, kills, len(names))), chance)


def _case(line: str, registry: Registry) -> Case:
    command, *arguments = line.split()
    if command == "train":
        return Case(partial(train, compose(arguments, registry), registry), "overwrite" in line)
    return Case(partial(registry.get(Command, command, "command").run, arguments, registry), "overwrite" in line)


def _torment(case: Case, kills: int, chance: random.Random) -> Counter[str]:
    # The first run is not forked, so that all that it imports is there for the others.
    case.reset()
    earlier = _models()
    _quietly(case.job)
    expected, log = _models(), _log()
    case.reset()
    started = time.perf_counter()
    operations, seconds = case.attempt()[1], time.perf_counter() - started

    tally: Counter[str] = Counter()
    while tally["kills"] < kills:
        case.reset()
        reached = 0
        while True:
            timed = chance.random() < 0.5
            moment = (chance.uniform(0, seconds), None) if timed else (None, chance.randint(1, operations))
            if not case.attempt(*(moment if tally["kills"] < kills else ()))[0]:
                break
            tally.update(["kills", *(["in a write"] if _scratch() else [])])
            reached = _check_killed(reached, earlier, expected)
        assert (_models(), _log()) == (expected, log), "the result differs from that of an undisturbed job"
        assert not [path for path in _scratch() if any(path.iterdir())], "a half-written file is left"
        assert not Checkpoints(_OUT).folder.exists(), "checkpoints are left"
        assert not log or (_OUT / "result.json").exists(), "the run has no result"
        tally["jobs"] += 1
    return tally


def _check_killed(reached: int, earlier: dict[str, Files], expected: dict[str, Files]) -> int:
    """Returns the step of the newest checkpoint."""
    models, checkpoints = _models(), Checkpoints(_OUT)
    for name, files in models.items():
        assert files in (earlier.get(name), expected.get(name)), f"{name} is neither the old one nor the new one"
    if checkpoints.steps("done") or (_OUT / "result.json").exists():
        return 0
    assert models in (earlier, expected) or list(_OUT.glob(".model.*/previous")), "the old model is gone"
    newest = max(checkpoints.steps("step"), default=0)
    assert newest >= reached, "a checkpoint is gone"
    assert not (newest and damage(checkpoints.path("step", newest), ())), "the newest checkpoint is damaged"
    return newest


def _models() -> dict[str, Files]:
    folders = (folder for folder in (_OUT / "model", _OUT / "adapter") if folder.exists())
    return {folder.name: {path.name: path.read_bytes() for path in folder.iterdir()} for folder in folders}


def _log() -> list[bytes]:
    return [path.read_bytes() for path in _OUT.glob("metrics.jsonl")]


def _scratch() -> list[Path]:
    return [path for path in _OUT.rglob(".*") if path.is_dir()]


def _quietly(job: Callable[[], object]) -> None:
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        job()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="CASE")
    options = parser.parse_args()
    torch.set_num_threads(1)  # A fork does not inherit threads.
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["ZOO_CACHE_DIR"] = folder
        for name, tally in run(options.only, options.kills, options.seed):
            print(f"{name}: {tally['kills']} kills, {tally['in a write']} in a write; {tally['jobs']} jobs, none lost")
