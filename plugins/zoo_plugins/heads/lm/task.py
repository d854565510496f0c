"""Each window is a row of its own, so neither attention nor the loss crosses from one into the next."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import HeadConfig, Output
from zoo.data import Example, Table, by_row, windows
from zoo.nn import Batch, Outcome, Packed, Rows, Task, TaskSetup, VocabularyReadout


def perplexity(loss: float) -> float:
    return math.exp(min(loss, 700))


class LanguageModelling(Task):
    output = Output("next_token")

    def __init__(self, config: HeadConfig, setup: TaskSetup) -> None:
        self.config, self.setup, self.inherits = config, setup, setup.stored is not None

    def examples(self, table: Table, *, labelled: bool = True) -> Iterable[Example]:
        """A source of ready ids may give each one's target as `next`, with -1 for none. Such rows are not cut."""
        if isinstance(table.columns.get("next", [None])[0], np.ndarray):
            pairs = enumerate(zip(table.columns["text"], table.columns["next"], strict=True))
            return (Example(ids, target=targets, row=row) for row, (ids, targets) in pairs if (targets >= 0).any())
        cut = (
            Example(ids, row=row)
            for row, runs in enumerate(self._documents(table))
            for ids in windows(runs, self.setup.max_length)
        )
        # A window's first token is never a target.
        return (window for window in cut if len(window.ids) > 1)

    def _documents(self, table: Table) -> Iterator[Iterable[np.ndarray]]:
        """A table's rows are each closed with the end token. A plain text file is taken as it is."""
        tokenizer = self.setup.tokenizer
        documents = table.documents(self.setup.columns.texts(table, pair=False)[0])
        if isinstance(documents[0], np.ndarray):
            yield from tokenizer.stream_documents(documents)
            return
        frame, end = tokenizer.frame(1), tokenizer.token_id("eos_token")
        if table.plain:
            special, _, offset = frame.around(np.empty(0, np.int32))
            for runs in tokenizer.stream_documents(documents):
                yield chain([special[:offset]], runs, [special[offset:]])
            return
        for ids in tokenizer.encode_documents(documents):
            ids = frame.around(ids)[0]
            yield [ids if end is None or end in ids[-1:] else np.append(ids, np.int32(end))]

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        # All tokens are wanted, even the last, which keeps the causal mask a plain triangle.
        tokens = Packed.of(examples)
        rows = [np.append(example.ids[1:], -1) if example.target is None else example.target for example in examples]
        following = torch.from_numpy(np.concatenate(rows, dtype=np.int64))
        sources = (following >= 0).nonzero()[:, 0]
        return Batch(tokens, {"sources": sources, "next": following[sources]}, {"lm": len(sources)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        """A row holds the loss at each token, or -1 where that has no target."""
        assert isinstance(readout, VocabularyReadout)
        sources = batch.targets["sources"]
        loss, each = readout.loss(hidden.index_select(0, sources), batch.targets["next"])
        return Outcome(
            {"lm": loss}, batch.tokens.by_row(each.new_full([len(hidden)], -1).index_copy_(0, sources, each))
        )

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        return {"perplexity": perplexity(losses[self.config.name])}

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        """How likely each text is. One too short to have a target gets nulls."""
        losses = {own[0][0].row: np.concatenate([each[each >= 0] for _, each in own]) for own in by_row(examples, rows)}
        for row in range(len(table)):
            loss = float(losses[row].mean()) if row in losses else None
            yield {
                "loss": loss,
                "perplexity": None if loss is None else perplexity(loss),
                "targets": len(losses.get(row, ())),
            }
