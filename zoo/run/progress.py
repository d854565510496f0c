"""A bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from zoo.config.execution import is_follower

_SECONDS_BETWEEN_LINES = 10

# Takes the units done so far, the tokens per second, and the latest loss.
Report = Callable[[int, float, float | None], None]


@contextmanager
def progress(title: str, total: int, first: int = 0) -> Iterator[Report]:
    """`first` units were done before this process began."""
    started = time.perf_counter()

    def status(done: int, speed: float, loss: float | None) -> str:
        left = timedelta(seconds=round((time.perf_counter() - started) * (total - done) / (done - first)))
        shown = "" if loss is None else f"  loss {loss:.4f}"
        return f"{done}/{total}{shown}  {speed:,.0f} tokens/s  {left} left"

    if is_follower():
        yield lambda done, speed, loss: None
        return

    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        columns = TextColumn(title), BarColumn(bar_width=None), TextColumn("{task.description}")
        with Progress(*columns, console=Console(stderr=True), auto_refresh=False, redirect_stdout=False) as bar:
            task = bar.add_task(f"{first}/{total}", total=total, completed=first)
            yield lambda done, speed, loss: bar.update(
                task, completed=done, description=status(done, speed, loss), refresh=True
            )
        return

    due = started

    def print_line(done: int, speed: float, loss: float | None) -> None:
        nonlocal due
        if time.perf_counter() >= due or done == total:
            due = time.perf_counter() + _SECONDS_BETWEEN_LINES
            print(f"{title} {status(done, speed, loss)}", file=sys.stderr, flush=True)

    yield print_line
