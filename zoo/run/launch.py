"""Starts a job's ranks on this host. Under torchrun they are already there."""

import json
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory
from typing import Protocol

import torch

from zoo.config.execution import RENDEZVOUS_VARIABLE, is_follower
from zoo.config.run import RunConfig
from zoo.errors import ZooError, log_to_terminal
from zoo.registry import Registry
from zoo.run.output import Result
from zoo.run.stopping import Stopped, deferred_signals

_POLL_SECONDS = 0.05
# The exit statuses of a rank that has reported an error, and of one that a signal has stopped.
_FAILED, _STOPPED = 1, 128 + signal.SIGTERM


class Command(Protocol):
    def __call__(self, config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result: ...


def on_all_ranks(function: Command) -> Command:
    @wraps(function)
    def run(config: RunConfig, registry: Registry, *, owns_process: bool = False) -> Result:
        if config.execution.ranks > 1 and "WORLD_SIZE" not in os.environ:
            return _supervise(f"{run.__module__}:{run.__name__}", config)
        if is_follower():
            logging.getLogger("zoo").setLevel(logging.ERROR)
        return function(config, registry, owns_process=owns_process)

    return run


def _supervise(function: str, config: RunConfig) -> Result:
    count = config.execution.ranks
    with TemporaryDirectory(prefix="zoo-ranks-") as name, ExitStack() as stack:
        # The ranks meet through a private file and talk over the loopback interface, so no port is open to others.
        folder = Path(name)
        shared = {"OMP_NUM_THREADS": str(max(1, torch.get_num_threads() // count))}
        shared |= {"GLOO_SOCKET_IFNAME": {"darwin": "lo0", "linux": "lo"}[sys.platform]} if os.name == "posix" else {}
        shared |= {
            RENDEZVOUS_VARIABLE: (folder / "meeting").as_uri(),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
            # What a killed rank leaves there goes with the folder.
            "TMPDIR": name,
        }
        (folder / "config").write_bytes(pickle.dumps(config))
        ranks = []
        for rank in map(str, range(count)):
            command, own = [sys.executable, "-P", "-m", __name__, function, name], {"RANK": rank, "LOCAL_RANK": rank}
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, env={**os.environ, **shared, **own}, start_new_session=True
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            ranks.append(process)
        if any(codes := _wait(ranks)):
            raise ZooError(_cause(folder, codes))
        return Result(**json.loads((folder / "result").read_text()))


def _cause(folder: Path, codes: list[int | None]) -> str:
    """The first rank to fail is the cause. The others have only lost their connection to it."""
    reports = sorted(folder.glob("error-*"), key=lambda path: path.stat().st_mtime_ns)
    for rank, code in enumerate(codes):
        if code and folder / f"error-{rank}" not in reports:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
            return f"Rank {rank} {how}. If memory ran out, `zoo plan` says what to change."
    return reports[0].read_text()


def _wait(ranks: list[subprocess.Popen[bytes]]) -> list[int | None]:
    """Until all have finished or one has not. A signal to this process or to any rank stops them all."""
    with deferred_signals() as signals:
        told = False
        while not any(codes := [process.poll() for process in ranks]) and None in codes:
            if signals and not told:
                # Ctrl-C would make a rank that is still starting print a traceback.
                for process in ranks:
                    process.terminate()
                told = True
            time.sleep(_POLL_SECONDS)
        if _STOPPED in codes or (signals and _FAILED not in codes):
            raise Stopped(signals[0] if signals else signal.SIGTERM)
    return codes


def _be_a_rank(function: str, folder: Path) -> None:
    def outlive_no_one() -> None:
        os.read(sys.stdin.fileno(), 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(_FAILED)

    threading.Thread(target=outlive_no_one, daemon=True).start()
    rank = os.environ["RANK"]
    log_to_terminal()
    try:
        registry = Registry.discover()  # First, since only this can import the records of a plugin that is a file.
        config = pickle.loads((folder / "config").read_bytes())
        result = resolve_name(function)(config, registry, owns_process=True)
    except (KeyboardInterrupt, SystemExit):
        os._exit(_STOPPED)
    except Exception as error:
        plain = isinstance(error, ZooError | OSError)
        (folder / f".{rank}").write_text(str(error) if plain else f"Rank {rank} failed.\n{traceback.format_exc()}")
        (folder / f".{rank}").rename(folder / f"error-{rank}")
        os._exit(_FAILED)
    if not is_follower():
        (folder / "result").write_text(json.dumps(vars(result)))


if __name__ == "__main__":
    _be_a_rank(sys.argv[1], Path(sys.argv[2]))
