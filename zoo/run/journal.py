"""A training run's rows: in metrics.jsonl, in memory, and in TensorBoard if that is installed."""

from collections.abc import Sequence
from importlib.util import find_spec

from zoo.run.output import TENSORBOARD, Output, Row
from zoo.run.report import scalars


class Journal:
    """`rows` are those that metrics.jsonl already has."""

    def __init__(self, output: Output, rows: Sequence[Row]) -> None:
        self._output, self._board = output, None
        self.rows = list(rows)
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(output.path / TENSORBOARD, filename_suffix=".zoo")
        for row in rows:
            self._plot(row)

    def add(self, row: Row) -> None:
        self._output.log(row)
        self.rows.append(row)
        self._plot(row)

    def close(self) -> None:
        if self._board is not None:
            self._board.close()

    def _plot(self, row: Row) -> None:
        if self._board is not None:
            for name, value in scalars(row).items():
                self._board.add_scalar(name, value, row["step"])
