"""The record as Markdown tables and a chart."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .cases import Case
from .contenders import COMMAND, PYTHON, USUAL, Run, Variant
from .record import Results

_START, _END = "<!-- tables: written by the benchmark -->", "<!-- end of the tables -->"


@dataclass(frozen=True)
class _Row:
    job: str
    precision: str
    case: Case
    results: Results

    @property
    def own(self) -> Variant:
        return COMMAND if self.results.runs[COMMAND] else PYTHON

    @property
    def peers(self) -> list[Variant]:
        return [variant for variant, runs in self.results.runs.items() if runs and variant not in (COMMAND, PYTHON)]

    @property
    def best(self) -> Variant:
        return max(self.peers, key=lambda variant: self.results.median(variant).pace)

    @property
    def sides(self) -> list[Run]:
        """zoo, the usual peer, and the peer at its best."""
        return [self.results.median(variant) for variant in (self.own, USUAL, self.best)]

    @property
    def ratios(self) -> list[float]:
        ours, *peers = self.sides
        return [ours.pace / peer.pace for peer in peers]

    def speeds(self) -> dict[str, str]:
        results, speed = self.results, self.sides[0].speed
        tuning = ", ".join(self.best) or "as usual"
        untried = self.case.command == "train" and not any("compiled" in variant for variant in self.peers)
        return {
            "Job": f"`{self.job}`",
            "Type": self.precision * (self.case.command != "tokenise"),
            "Command": _number(speed) if self.own == COMMAND else "",
            "Python": _number(results.median(PYTHON).speed) if results.runs[PYTHON] else "",
            "Usual": _number(self.sides[1].speed),
            "Best": _number(self.sides[2].speed),
            "x usual": f"{self.ratios[0]:.2f}",
            "x best": f"{self.ratios[1]:.2f}",
            "Of limit": f"{speed / median(results.limits):.0%}" if speed and results.limits else "",
            "The best is": tuning + " †" * untried,
        }

    def costs(self) -> dict[str, str]:
        def each(values: Iterable[float | None], digits: int) -> str:
            return " / ".join(f"{value:.{digits}f}" for value in values if value is not None)

        counts = (len(self.results.runs[variant]) for variant in (self.own, USUAL, self.best))
        return {
            "Job": f"`{self.job}`",
            "Type": self.precision * (self.case.command != "tokenise"),
            "Batches x rows x length": f"{self.case.steps} x {self.case.batch_size} x {self.case.max_length}"
            * (self.case.command != "convert"),
            "Process, s": each((side.seconds for side in self.sides), 1),
            "Start-up, s": each((side.start_up for side in self.sides[:2]), 1),
            "Memory, GB": each((side.memory / 1e9 for side in self.sides), 2),
            "Runs": each(counts, 0),
        }


def write(cases: Mapping[str, Case], results: Mapping[tuple[str, str], Results], page: Path) -> None:
    """Replaces the tables of a page that has some. The chart goes beside it."""
    rows = [
        _Row(job, precision, case, found)
        for job, case in cases.items()
        for (name, precision), found in results.items()
        if name == job and found.runs[USUAL] and (found.runs[COMMAND] or found.runs[PYTHON])
    ]
    _chart(rows, page.with_suffix(".svg"))
    parts = [
        f"![zoo's speed as a multiple of the peer's, for each job]({page.with_suffix('.svg').name})",
        "### Tokens a second",
        table([row.speeds() for row in rows]),
        "### Whole processes\n\nEach cell is zoo / the usual peer / the peer at its best.",
        table([row.costs() for row in rows]),
    ]
    before, _, rest = (page.read_text() if page.exists() else "").partition(_START)
    page.write_text(before + "\n\n".join([_START, *parts, _END]) + (rest.partition(_END)[2] or "\n"))


def table(rows: list[dict[str, str]]) -> str:
    lines: list[Iterable[str]] = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _chart(rows: list[_Row], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for side, (label, colour) in enumerate({"as usually run": "#9ecae1", "at its best": "#08519c"}.items()):
        places = [place + 0.4 * side - 0.2 for place in range(len(rows))]
        bars = axes.barh(places, [row.ratios[side] for row in rows], 0.4, label=f"The peer {label}", color=colour)
        axes.bar_label(bars, fmt="%.1f", fontsize=7, padding=2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), [f"{row.job} {row.speeds()['Type']}" for row in rows])
    axes.set(xlabel="zoo's speed, as a multiple of the peer's", ylim=(len(rows) - 0.4, -0.6))
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "zoo"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None, "Type": None, "Format": None})
