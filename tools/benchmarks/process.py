"""Timing a whole process. A child starts with its parent's peak memory, so whatever is heavy happens in a child."""

import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from tempfile import TemporaryFile


@dataclass(frozen=True)
class Finished:
    # By `time.time`.
    started: float
    seconds: float
    cpu_seconds: float
    memory: int
    output: str


def run(command: Sequence[object], environment: Mapping[str, str] = {}) -> Finished:
    variables = {**os.environ, **environment}
    # Otherwise both sides might compile their imports in every run, and the peer has more of those.
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    with TemporaryFile("w+") as output, TemporaryFile("w+") as errors:
        started = time.time()
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, env=variables)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.time() - started, status
        output.seek(0)
        errors.seek(0)
        if status:
            raise SystemExit(f"{command} failed:\n{output.read()[-1000:]}{errors.read()[-3000:]}")
        memory = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return Finished(started, seconds, usage.ru_utime + usage.ru_stime, memory, output.read().strip())


def python(*arguments: object, environment: Mapping[str, str] = {}) -> Finished:
    return run([sys.executable, *arguments], environment)
