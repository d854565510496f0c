"""A training run's rows: in metrics.jsonl, in memory, and in TensorBoard's format if that is installed."""

import time
from collections.abc import Sequence
from importlib.util import find_spec

from zoo.run.output import TENSORBOARD, Output, Row
from zoo.run.report import scalars


class Journal:
    """`rows` are those that metrics.jsonl already has."""

    def __init__(self, output: Output, rows: Sequence[Row]) -> None:
        self._output, self.rows = output, list(rows)
        name = f"events.out.tfevents.{int(time.time())}.zoo"
        self._events = output.path / TENSORBOARD / name if find_spec("tensorboard") else None
        self._plot(rows)

    def add(self, row: Row) -> None:
        self._output.log(row)
        self.rows.append(row)
        self._plot([row])

    def _plot(self, rows: Sequence[Row]) -> None:
        """TensorBoard's own writer has a thread, which would meet a full disk with a traceback."""
        if self._events is None or not rows:
            return
        from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
        from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

        self._events.parent.mkdir(exist_ok=True)
        with self._events.open("ab") as file:
            events = [] if file.tell() else [Event(wall_time=time.time(), file_version="brain.Event:2")]
            for row in rows:
                values = [{"tag": name, "simple_value": value} for name, value in scalars(row).items()]
                events.append(Event(wall_time=time.time(), step=row["step"], summary={"value": values}))
            for event in events:
                RecordWriter(file).write(event.SerializeToString())
