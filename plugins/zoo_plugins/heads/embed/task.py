"""Each text has to pick its partner out of all the partners in its step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output
from zoo.data import Example, Table
from zoo.nn import Batch, Outcome, Packed, Rows, Task, TaskSetup
from zoo_plugins.heads.embed import Embed
from zoo_plugins.heads.embed.folder import files_for

# Texts compared with all partners at a time, in evaluation.
_CHUNK = 1024


class Embedding(Task):
    """An example of a pair holds both texts end to end. Its target is their lengths."""

    config: Embed
    output = Output("hidden")
    couples_rows = True

    def __init__(self, config: Embed, setup: TaskSetup) -> None:
        self._setup, self.inherits = setup, setup.stored is not None
        config = config.over(setup.stored)
        self._pooling = config.pooling or ("last" if setup.model.causal else "mean")
        self.config = replace(config, pooling=self._pooling, normalize=config.normalize is not False)

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        sides = []
        for name in self._setup.columns.texts(table, pair=labelled):
            texts = [text.strip().lower() if self.config.lower_case else text.strip() for text in table.texts(name)]
            sides.append(list(self._setup.tokenizer.encode([texts], self._setup.max_length)))
            table.require_tokens(name, sides[-1])
        return [
            Example(
                np.concatenate([side.ids for side in row]),
                target=[len(side.ids) for side in row],
                truncated=any(side.truncated for side in row),
            )
            for row in zip(*sides, strict=True)
        ]

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        texts = [Example(ids) for example in examples for ids in np.split(example.ids, example.target[:-1])]
        return Batch(Packed.of(texts).wanting_pooled(self._pooling), {}, {"embed": len(examples)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        vectors = batch.tokens.pool(hidden, self._pooling)
        vectors = functional.normalize(vectors) if self.config.normalize else vectors
        return Outcome({}, vectors.unflatten(0, (batch.counts["embed"], -1)))

    def joint_losses(self, rows: Tensor) -> Mapping[str, Tensor]:
        return {"embed": self._contest(rows)[0]}

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        """Here each text competes for its partner among all the partners in the file."""
        loss, hits = self._contest(torch.from_numpy(np.array(rows)))
        return {"loss": float(loss) / len(rows), "accuracy": float(hits) / len(rows)}

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        return ({"embedding": row[0]} for row in rows)

    def stored_files(self) -> dict[str, str]:
        return files_for(self.config, self._setup.model.hidden_size, self._setup.max_length)

    def _contest(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The summed loss, and how many texts are nearest to their own partner. `rows` is [pairs, 2, H]."""
        texts, partners = functional.normalize(rows, dim=2).unbind(1)
        loss = hits = rows.new_zeros(())
        for own in torch.arange(len(rows), device=rows.device).split(_CHUNK):
            scores = self.config.scale * texts[own] @ partners.T
            loss = loss + functional.cross_entropy(scores, own, reduction="sum")
            hits = hits + (scores.argmax(1) == own).sum()
        return loss, hits
