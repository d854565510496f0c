"""Every run so far, in a file of JSON lines, so that an interrupted benchmark goes on where it stopped."""

import json
from collections import defaultdict
from dataclasses import asdict, astuple, dataclass, field
from pathlib import Path
from statistics import median
from typing import Any

from .contenders import Run, Variant


@dataclass
class Results:
    """Those of one job at one precision."""

    runs: dict[Variant, list[Run]] = field(default_factory=lambda: defaultdict(list))
    # Tokens a second that the hardware allowed, in each round.
    limits: list[float] = field(default_factory=list)

    def median(self, variant: Variant) -> Run:
        figures: list[Any] = [
            None if None in values else median(values) for values in zip(*map(astuple, self.runs[variant]), strict=True)
        ]
        return Run(*figures)


class Record:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.results: dict[tuple[str, str], Results] = defaultdict(Results)
        for line in path.read_text().splitlines() if path.exists() else ():
            self._take(json.loads(line))

    def add_run(self, job: str, precision: str, variant: Variant, run: Run) -> None:
        self.add(job, precision, {"variant": variant, "run": asdict(run)})

    def add(self, job: str, precision: str, figures: dict[str, Any]) -> None:
        entry = {"job": job, "precision": precision, **figures}
        print(json.dumps(entry), flush=True)
        with self._path.open("a") as file:
            print(json.dumps(entry), file=file)
        self._take(entry)

    def _take(self, entry: dict[str, Any]) -> None:
        results = self.results[entry["job"], entry["precision"]]
        if "limit" in entry:
            results.limits.append(entry["limit"])
        else:
            results.runs[tuple(entry["variant"])].append(Run(**entry["run"]))
