"""A job's data: its source, the columns read from it, and the task that makes examples of them."""

import logging
from collections.abc import Iterator
from dataclasses import replace

from zoo.checkpoint.manifest import Manifest
from zoo.config.data import DataConfig, Split
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.data import Columns, Dataset, Table, Tokenizer
from zoo.errors import ZooError
from zoo.nn import TaskSetup
from zoo.seeds import derive_seed

log = logging.getLogger(__name__)


class Inputs:
    def __init__(
        self,
        data: DataConfig,
        model: ModelConfig,
        tokenizer: Tokenizer,
        head: HeadConfig,
        stored: HeadConfig | None,
        manifest: Manifest | None,
        *,
        seed: int,
        trains: bool,
    ) -> None:
        """`stored` and `manifest` are the checkpoint's, if it was trained with this same head."""
        limit = model.context_length
        max_length = data.max_length or (
            manifest.max_length if manifest else min(limit, head.over(stored).usual_length())
        )
        if max_length > limit:
            raise ZooError(f"data.max_length={max_length} is too long for the model. Set it to {limit} or less.")
        self.data, self._model = replace(data, max_length=max_length), model
        self._train = train = next(self.data.read("train", model, head)) if trains else None
        remembered = manifest.columns if manifest else {}
        # Training on a table of another shape starts afresh.
        self.columns = Columns(
            self.data, remembered if train is None or {*remembered.values()} <= train.columns.keys() else {}
        )
        self.task = head.build(
            TaskSetup(model, tokenizer, self.columns, max_length, train, stored, derive_seed(seed, "task"))
        )

    def tables(self, split: Split, data: DataConfig | None = None, rows: int | None = None) -> Iterator[Table]:
        return (data or self.data).read(split, self._model, self.task.config, rows)

    def dataset(self, split: Split) -> Dataset | None:
        """None if the user gave no such split."""
        table = self._train if split == "train" else next(self.tables(split), None)
        return None if table is None else self.labelled(table)

    def labelled(self, table: Table) -> Dataset:
        examples = Dataset(self.task.examples(table))
        if not examples:
            raise ZooError(f"{table.source} gives no examples. Use longer text, or a larger data.max_length.")
        self.report_cut(table.source, examples.truncated, len(table))
        return examples

    def report_cut(self, source: str, cut: int, rows: int) -> None:
        if cut:
            log.warning(f"{source}: {cut:,} of {rows:,} rows were cut to fit data.max_length={self.data.max_length}.")
