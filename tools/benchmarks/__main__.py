"""Runs zoo and its peers in turn, each as a whole process, and writes tables of medians and a chart."""

import argparse
import json
import os
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import snapshot_download

from . import contenders, process, report
from .cases import CASES, Case
from .contenders import USUAL, Variant
from .inputs import write_input
from .record import Record
from .trial import Trial


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks", description=__doc__)
    sources = sorted({case.source for case in CASES.values()})
    parser.add_argument("data", type=Path, help=f"a folder with {', '.join(sources)}")
    parser.add_argument("--jobs", nargs="*", choices=CASES, default=list(CASES), metavar="JOB", help=", ".join(CASES))
    parser.add_argument("--precision", nargs="+", choices=["fp32", "bf16", "int8"], help="in place of each job's own")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the length of every run")
    parser.add_argument("--without", nargs="+", choices=contenders.OPTIONAL, default=[], help="contenders to skip")
    fresh = Path("runs", time.strftime("benchmark-%Y%m%d-%H%M%S"))
    parser.add_argument("--folder", type=Path, default=fresh, help="name an earlier one to go on where it stopped")
    parser.add_argument("--page", type=Path, help="the page whose tables to replace; by default one in the folder")
    return parser.parse_args()


def _round(number: int, job: str, case: Case, precision: str, options: argparse.Namespace, record: Record) -> None:
    """One run of each contender that has had fewer than `number`."""
    results = record.results[job, precision]
    # Both sides get a folder, so that neither's time includes the network.
    model = Path(snapshot_download(case.checkpoint, allow_patterns=["*.json", "*.txt", "model.safetensors"]))
    (folder := options.folder.absolute() / job).mkdir(exist_ok=True)
    trial = Trial(
        case, precision, options.device, str(model), str(write_input(case, options.data, model, folder)), "", []
    )

    def pace(variant: Variant, runs: int = 1) -> float:
        if len(results.runs[variant]) < runs:
            with TemporaryDirectory(dir=folder) as scratch:
                os.sync()
                run = contenders.run(replace(trial, out=f"{scratch}/out", variant=list(variant)))
            record.add_run(job, precision, variant, run)
        return results.median(variant).pace

    if len(results.limits) < number and case.command not in ("tokenise", "convert"):
        record.add(job, precision, json.loads(process.python("-m", f"{__package__}.limit", trial.argument()).output))
    for variant in (*contenders.interfaces(case), USUAL):
        if case.row_by_row or not {*variant} & {*options.without}:
            pace(variant, number)
    pace(contenders.audition(case, options.device, options.without, pace), number)


def main() -> None:
    options = _options()
    options.folder.mkdir(parents=True, exist_ok=True)
    record = Record(options.folder / "runs.jsonl")
    cases = {job: replace(case, steps=max(1, round(case.steps * options.scale))) for job, case in CASES.items()}
    for number in range(1, options.repeats + 1):
        for job in options.jobs:
            for precision in options.precision or CASES[job].precisions:
                if precision != "int8" or (options.device == "cpu" and cases[job].command != "train"):
                    _round(number, job, cases[job], precision, options, record)
    report.write(cases, record.results, page := options.page or options.folder / "results.md")
    print(f"Written to {page}")


if __name__ == "__main__":
    main()
