"""`report.html`: one page that needs no network and runs no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

import numpy as np
from jinja2 import Environment

from zoo.config.environment import as_written
from zoo.config.recipes import recipe_text
from zoo.errors import printable
from zoo.nn import Confusion
from zoo.run.job import Job
from zoo.run.output import Result

# A curve is drawn from means over at most this many spans of steps, and a matrix for the most frequent labels.
_POINTS, _LABELS = 300, 30


@dataclass(frozen=True)
class _Curve:
    title: str
    # Points in the unit square, and the values at its edges.
    points: list[tuple[float, float]]
    low: float
    high: float
    last_step: int


def page(job: Job, result: Result, rows: Sequence[Mapping[str, Any]], confusion: Confusion | None) -> str:
    """`rows` are those of metrics.jsonl."""
    series: dict[str, list[tuple[int, float]]] = {}
    for row in rows:
        for name, value in scalars(row).items():
            series.setdefault(name, []).append((row["step"], value))
    # A single loss term would only repeat the loss.
    shown = {n: s for n, s in series.items() if len(s) > 1 and not (n.endswith("_loss") and s == series["train/loss"])}
    template = Environment(autoescape=True, finalize=_shown).from_string(
        files("zoo.run").joinpath("report.html.jinja").read_text("utf-8")
    )
    return template.render(
        config=job.config,
        family=job.architecture.model_type,
        result=result,
        evaluated=any("eval" in row for row in rows),
        curves=[_curve(name.replace("/", " "), points, result.steps) for name, points in shown.items()],
        confusion=confusion and _most_frequent(confusion),
        all_labels=confusion and len(confusion.labels),
        sections=[recipe_text({key: value}) for key, value in job.config.as_dict().items()],
    )


def scalars(row: Mapping[str, Any]) -> dict[str, float]:
    """A row of metrics.jsonl under names such as `train/loss` and `eval/accuracy`."""
    kind, values = ("eval", row["eval"]) if "eval" in row else ("train", row)
    return {f"{kind}/{name}": value for name, value in values.items() if name != "step"}


def _shown(value: object) -> object:
    return printable(str(as_written(value))) if isinstance(value, str) else value


def _curve(title: str, points: Sequence[tuple[int, float]], last_step: int) -> _Curve:
    steps, values = np.array([span.mean(0) for span in np.array_split(np.array(points), min(len(points), _POINTS))]).T
    heights = (values - values.min()) / np.ptp(values) if np.ptp(values) else np.full(len(values), 0.5)
    return _Curve(title, list(zip(steps / last_step, heights, strict=True)), values.min(), values.max(), last_step)


def _most_frequent(confusion: Confusion) -> Confusion:
    kept = np.sort(np.argsort(-confusion.counts.sum(1), kind="stable")[:_LABELS])
    return Confusion([confusion.labels[index] for index in kept], confusion.counts[np.ix_(kept, kept)])
