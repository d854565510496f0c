"""A job's data: its source, the columns read from it, and the task that makes examples of them."""

import logging
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import asdict, replace
from itertools import chain, islice
from typing import IO, Any

import numpy as np

from zoo.checkpoint.manifest import Manifest
from zoo.config.data import DataConfig, Split
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.data import Columns, Dataset, Example, Table, Tokenizer
from zoo.data.dataset import write_examples
from zoo.errors import ZooError
from zoo.nn import TaskSetup
from zoo.run import cache
from zoo.seeds import derive_seed

log = logging.getLogger(__name__)

# The most rows that are held at a time.
TABLE_ROWS = 100_000
_SECONDS_BETWEEN_LINES = 10

# Takes a split's tables, and a dictionary in which to leave notes.
Maker = Callable[[Iterator[Table], dict[str, Any]], Iterable[Example]]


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
        self.data, self._model, self._tokenizer = replace(data, max_length=max_length), model, tokenizer
        self._head, self._stored_head = head, stored
        self._seed = derive_seed(seed if head.draws_examples else 0, "task")
        self._identities: dict[Split, object] = {}
        # Splits of a single table are read once.
        self._short: dict[Split, list[Table]] = {}
        self._collections = 0
        if trains:
            self.data.read("train", model, head, TABLE_ROWS)  # Reads no rows, but refuses what cannot suit the model.

        self.columns = Columns(self.data, {})
        remembered = manifest.columns if manifest else {}
        # Training on a table of another shape starts afresh.
        if remembered and (not trains or {*remembered.values()} <= {*self._collect(lambda table: table.columns, 1)}):
            self.columns = Columns(self.data, remembered)
        collect = self._collect if trains else lambda look: None
        self.task = head.build(TaskSetup(model, tokenizer, self.columns, max_length, collect, stored, self._seed))

    def tables(self, split: Split, data: DataConfig | None = None, rows: int | None = None) -> Iterator[Table]:
        return (data or self.data).read(split, self._model, self.task.config, rows)

    def dataset(self, split: Split) -> Dataset | None:
        """None if the user gave no such split."""
        if self._identity(split) is None and next(self._read(split), None) is None:
            return None
        task = [asdict(self.task.config), cache.code_of([type(self.task)])]
        examples = self._kept(split, task, self._examples)
        self._short.pop(split, None)
        return self._checked(examples)

    def labelled(self, table: Table) -> Dataset:
        notes: dict[str, Any] = {}
        return self._checked(Dataset.of(self._examples(iter([table]), notes), notes))

    def report_cut(self, source: str, cut: int, rows: int) -> None:
        if cut:
            log.warning(f"{source}: {cut:,} of {rows:,} rows were cut to fit data.max_length={self.data.max_length}.")

    def _examples(self, tables: Iterator[Table], notes: dict[str, Any]) -> Iterator[Example]:
        def counted() -> Iterator[Table]:
            for table in tables:
                notes.update(source=table.source, rows=notes.get("rows", 0) + len(table))
                yield table

        due = time.monotonic() + _SECONDS_BETWEEN_LINES
        for done, example in enumerate(self.task.all_examples(counted()), 1):
            yield example
            if time.monotonic() > due:
                due = time.monotonic() + _SECONDS_BETWEEN_LINES
                log.info(f"Tokenising {notes['source']}: {done:,} examples so far.")

    def _checked(self, examples: Dataset) -> Dataset:
        source = examples.notes["source"]
        if not examples:
            raise ZooError(f"{source} gives no examples. Use longer text, or a larger data.max_length.")
        self.report_cut(source, examples.truncated, examples.notes["rows"])
        return examples

    def _collect(self, look: Callable[[Table], Iterable[Hashable]], most: int | None = None) -> list[Any]:
        def make(tables: Iterator[Table], notes: dict[str, Any]) -> Iterable[Example]:
            notes["found"] = list(dict.fromkeys(chain.from_iterable(map(look, islice(tables, most)))))
            return ()

        self._collections += 1
        return self._kept("train", [look.__qualname__, self._collections], make).notes["found"]

    def _kept(self, split: Split, purpose: object, make: Maker) -> Dataset:
        """What `make` gives for the split, now or in an earlier run. The columns end up as `make` left them."""
        identity = self._identity(split)

        def write(file: IO[bytes]) -> None:
            notes = {"columns": self.columns.used}
            write_examples(file, make(self._read(split), notes), notes)
            if self.data.identity(split, self._head) != identity:
                raise ZooError(f"data.{split} changed while it was being read. Start again once it is complete.")

        key = identity and [
            [identity, self.data.max_length, self.data.text, self.data.text_pair, self.data.label, self.columns.used],
            [asdict(self._model), self._tokenizer.identity(), self._seed, np.__version__],
            [asdict(self._head), self._stored_head and asdict(self._stored_head), purpose],
            cache.code_of([type(self.data), type(self._head)]),
        ]
        dataset = cache.stored(key, write)
        self.columns.used = dataset.notes["columns"]
        # The same content may have been read under another name.
        if "source" in dataset.notes and isinstance(name := getattr(self.data, split, None), str):
            dataset.notes["source"] = name
        return dataset

    def _identity(self, split: Split) -> object:
        if split not in self._identities:
            self._identities[split] = self.data.identity(split, self._head)
        return self._identities[split]

    def _read(self, split: Split) -> Iterator[Table]:
        if split in self._short:
            yield from self._short[split]
            return
        tables = self.data.read(split, self._model, self._head, TABLE_ROWS)
        first = list(islice(tables, 2))
        if len(first) < 2:
            self._short[split] = first.copy()
        while first:
            yield first.pop(0)
        yield from tables
