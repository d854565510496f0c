"""What the three heads share: from texts to scores, pooled as the family pools."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import Output
from zoo.data import Example, Prompt, Table
from zoo.nn import Batch, Outcome, Packed, Task, TaskSetup
from zoo_plugins.heads.sequence import Scoring


class ScoringTask(Task):
    config: Scoring

    def __init__(self, config: Scoring, setup: TaskSetup, size: int) -> None:
        self.config, self.setup = config, setup
        self.output = Output("sequence", size, bool(config.bias))

    @abstractmethod
    def targets(self, table: Table) -> list[int] | np.ndarray:
        """A class index for each row, or `size` numbers."""

    @abstractmethod
    def loss(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Summed over the rows."""

    def label_columns(self, table: Table) -> list[str]:
        """Columns besides `label` that are no text."""
        return []

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        setup = self.setup
        targets = self.targets(table) if labelled else [None] * len(table)
        prompt = None if self.config.prompt is None else Prompt(self.config.prompt)
        names = setup.columns.texts(table, skip=self.label_columns(table), pair=prompt.pair if prompt else None)
        texts = [table.texts(name) for name in names]
        if labelled and not table.partial and all(isinstance(cells[-1], str) and not cells[-1] for cells in texts):
            raise table.error(len(table) - 1, f"{names[0]!r} is empty, as in a row of totals. Remove the row.")
        if prompt and isinstance(texts[0][0], str):
            encoded = prompt.encode(setup.tokenizer, texts, setup.max_length)
        else:
            encoded = setup.tokenizer.encode(texts, setup.max_length)
        examples = [
            Example(e.ids, e.segments, target, truncated=e.truncated)
            for e, target in zip(encoded, targets, strict=True)
        ]
        table.require_tokens(names[0], examples)
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        tokens = Packed.of(examples).wanting_pooled(self.setup.model.pooling)
        targets = {} if examples[0].target is None else {"labels": torch.from_numpy(targets_of(examples))}
        return Batch(tokens, targets, {self.config.name: len(examples)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        scores = readout(batch.tokens.pool(hidden, self.setup.model.pooling))
        losses = {self.config.name: self.loss(scores, batch.targets["labels"])} if batch.targets else {}
        return Outcome(losses, scores)


def targets_of(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.target for example in examples])


def f1_scores(hits: np.ndarray, mentions: np.ndarray) -> tuple[float, float]:
    """Micro and macro F1, from each label's hits and its count among targets and predictions together.

    Labels that are never mentioned are left out.
    """
    seen = mentions > 0
    return (
        (float(2 * hits.sum() / mentions.sum()), float(np.mean(2 * hits[seen] / mentions[seen])))
        if seen.any()
        else (0, 0)
    )
