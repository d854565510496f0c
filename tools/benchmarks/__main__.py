"""Runs zoo and transformers in turn, each as a whole process, and prints a Markdown table of medians."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from .cases import CASES, Case, write_input

_COLUMNS = (
    "Job",
    "Type",
    "Process, s",
    "Tokens/s",
    "Speed-up: process, loop",
    "Share of peak",
    "Memory, GB",
    "Planned, GB",
)


@dataclass(frozen=True)
class Run:
    process_seconds: float
    # Real tokens over the time in the job's own loop.
    speed: float
    memory: float


Peers = dict[tuple[Case, str], list[Run]]


def _zoo_arguments(case: Case, path: Path, out: Path, precision: str, device: str) -> list[str]:
    common = [f"precision={precision}", f"backend={device}"]
    if case.command == "generate":
        return [
            f"{__package__}.generation",
            case.checkpoint,
            str(path),
            str(out),
            f"generate.max_new_tokens={case.steps}",
            *common,
        ]
    split = {"predict": "input"}.get(case.command, case.command)
    settings = [f"checkpoint={case.checkpoint}", f"head={case.head}", f"data.{split}={path}", f"out={out}"]
    settings += [f"data.max_length={case.max_length}", f"train.batch_size={case.batch_size}"]
    return ["zoo", case.command, *case.overrides, *settings, *common]


def _peer_arguments(case: Case, path: Path, out: Path, precision: str, device: str) -> list[str]:
    settings = {"path": str(path), "out": str(out), "precision": precision, "device": device}
    return [f"{__package__}.peer", json.dumps(asdict(case)), json.dumps(settings)]


def _run(arguments: list[str], out: Path, device: str) -> Run:
    log = out.with_suffix(".log")
    # An empty cache, so that zoo tokenises each time, as the peer does.
    environment = os.environ | {"ZOO_CACHE_DIR": str(out.with_suffix(".cache"))}
    with log.open("w") as file:
        started = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", *arguments], stdout=file, stderr=file, env=environment)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
    if status:
        raise SystemExit(f"{arguments[0]} failed:\n{log.read_text()[-3000:]}")
    result = json.loads((out / "result.json").read_text())
    memory = (
        result["peak_memory_bytes"] if device == "cuda" else usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    )
    return Run(seconds, result["tokens"] / result["seconds"], memory)


def _compare(case: Case, options: argparse.Namespace, model: Path, precision: str, peers: Peers) -> list[Run]:
    """The medians of zoo and of the peer. Jobs that are the same to the peer share its runs."""
    ours, theirs = [], peers.setdefault((case.for_peer(), precision), [])

    def run(arguments: Callable[..., list[str]], case: Case) -> Run:
        with TemporaryDirectory(dir=options.scratch) as scratch:
            path, out = write_input(case, options.data, model, Path(scratch)), Path(scratch, "out")
            return _run(arguments(case, path, out, precision, options.device), out, options.device)

    for repeat in range(options.repeats):
        ours.append(run(_zoo_arguments, case))
        if repeat == len(theirs):
            theirs.append(run(_peer_arguments, case.for_peer()))
    return [Run(*map(median, zip(*map(astuple, runs), strict=True))) for runs in (ours, theirs)]


def _planned(case: Case, options: argparse.Namespace, model: Path, precision: str) -> str:
    if case.command != "train":
        return ""
    with TemporaryDirectory() as scratch:
        path = write_input(case, options.data, model, Path(scratch))
        _, _, *settings = _zoo_arguments(case, path, Path(scratch, "out"), precision, options.device)
        plan = subprocess.run(
            [sys.executable, "-m", "zoo", "plan", *settings], capture_output=True, text=True, check=True
        )
    return plan.stdout.partition("Peak memory")[2].split()[0]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a folder with " + ", ".join(sorted({c.source for c in CASES.values()}))
    )
    parser.add_argument("--jobs", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--precision", nargs="+", choices=["fp32", "bf16"], default=["bf16", "fp32"])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of every run")
    parser.add_argument("--batch-size", type=int, help="in place of each job's own")
    parser.add_argument("--scratch", type=Path, help="a folder on a disk, if the temporary one is in memory")
    options = parser.parse_args()

    # Otherwise both sides might compile their imports in every run, and the peer has more of those.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    from .limit import flops_per_token, peak_flops

    peaks = {precision: peak_flops(precision, options.device) for precision in options.precision}
    print("Matrix-multiply peak: " + ", ".join(f"{peak / 1e9:,.0f} GFLOP/s for {name}" for name, peak in peaks.items()))
    print(f"Each pair is zoo / transformers.\n\n| {' | '.join(_COLUMNS)} |\n|{'---|' * len(_COLUMNS)}")
    peers: Peers = {}
    for name in options.jobs:
        case = CASES[name]
        case = replace(
            case, steps=max(1, round(case.steps * options.scale)), batch_size=options.batch_size or case.batch_size
        )
        # Fetched beforehand, so that neither side's time includes a download.
        model = Path(snapshot_download(case.checkpoint, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
        flops = flops_per_token(case, model)
        for precision in (precision for precision in peaks if precision in case.precisions):
            ours, theirs = runs = _compare(case, options, model, precision, peers)
            cells = [
                name,
                precision,
                " / ".join(f"{run.process_seconds:.1f}" for run in runs),
                " / ".join(f"{run.speed:,.0f}" for run in runs),
                f"{theirs.process_seconds / ours.process_seconds:.2f}x, {ours.speed / theirs.speed:.2f}x",
                " / ".join(f"{run.speed * flops / peaks[precision]:.0%}" for run in runs) if flops else "",
                " / ".join(f"{run.memory / 1e9:.2f}" for run in runs),
                _planned(case, options, model, precision),
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
