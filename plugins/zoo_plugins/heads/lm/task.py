"""Each window is a row of its own, so neither attention nor the loss crosses from one into the next."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import Output, ZooError
from zoo.data import Example, Table
from zoo.nn import Batch, Outcome, Packed, Task, TaskSetup, VocabularyReadout
from zoo_plugins.heads.lm import Lm


class LanguageModelling(Task):
    output = Output("vocabulary")

    def __init__(self, config: Lm, setup: TaskSetup) -> None:
        self.config, self._setup, self.inherits = config, setup, setup.stored is not None

    def examples(self, table: Table) -> list[Example]:
        """A table's rows are documents, each closed with the end token. A plain text file is taken as it is."""
        tokenizer, width = self._setup.tokenizer, self._setup.max_length
        documents = table.texts("text" if table.plain else self._setup.columns.texts(table, pair=False)[0])
        end = tokenizer.token_id("eos_token") if not table.plain and isinstance(documents[0], str) else None
        windows = []
        for ids in tokenizer.encode_documents(documents):
            closed = ids if end is None else np.append(ids, np.int32(end))
            windows += [Example(closed[start : start + width]) for start in range(0, len(closed), width)]
        # A window's first token is never a target.
        if not (windows := [window for window in windows if len(window.ids) > 1]):
            raise ZooError(
                f"{table.source} gives no window of two tokens. Use longer text, and data.max_length=2 or more."
            )
        return windows

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        tokens = Packed.of(examples)
        sources = torch.from_numpy(np.delete(np.arange(len(tokens.ids)), tokens.lasts))
        return Batch(tokens, {"sources": sources, "next": tokens.ids[sources + 1]}, {"lm": len(sources)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        assert isinstance(readout, VocabularyReadout)
        return Outcome({"lm": readout.loss(hidden.index_select(0, batch.targets["sources"]), batch.targets["next"])})

    def metrics(self, loss: float, examples: Sequence[Example], rows: Sequence[np.ndarray]) -> dict[str, float]:
        return {"perplexity": float(np.exp(min(loss, 700)))}
