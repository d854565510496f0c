"""Scores from the first token of an encoder, or the last token of a decoder."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output, ZooError
from zoo.data import Example, Prompt, Table
from zoo.nn import Batch, Outcome, Packed, Task, TaskSetup
from zoo_plugins.heads.classify import Classify
from zoo_plugins.heads.classify.labels import Labels


class Classification(Task):
    config: Classify

    def __init__(self, config: Classify, setup: TaskSetup) -> None:
        self._setup = setup
        if setup.train is not None:
            _require_columns(setup.train)
        stored = setup.stored if isinstance(setup.stored, Classify) else Classify()
        self._labels, self.inherits = _choose_labels(config, stored, setup)
        self.config = replace(
            config,
            labels=list(self._labels.names),
            numbered=self._labels.numbered,
            prompt=stored.prompt if config.prompt is None else config.prompt,
            bias=bool(stored.bias if config.bias is None else config.bias),
        )
        self.output = Output("sequence", len(self._labels.names), bool(self.config.bias))

    def examples(self, table: Table) -> list[Example]:
        _require_columns(table)
        setup = self._setup
        prompt = None if self.config.prompt is None else Prompt(self.config.prompt)
        label = setup.columns.label(table)
        targets = self._labels.indices(table, label)
        names = setup.columns.texts(table, label=label, pair=prompt.pair if prompt else None)
        texts = [table.texts(name) for name in names]
        if prompt and isinstance(texts[0][0], str):
            encoded = prompt.encode(setup.tokenizer, texts, setup.max_length)
        else:
            encoded = setup.tokenizer.encode(texts, setup.max_length)
        examples = [replace(example, target=target) for example, target in zip(encoded, targets, strict=True)]
        for row, example in enumerate(examples):
            if not len(example.ids):
                raise table.error(row, f"{names[0]!r} is empty. Fill in or remove the row.")
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        tokens = Packed.of(examples)
        pooled = tokens.lasts if self._setup.model.causal else tokens.starts
        labels = torch.tensor([example.target for example in examples])
        return Batch(tokens.wanting(pooled), {"labels": labels}, {"classify": len(examples)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        logits = readout(hidden).float()
        return Outcome({"classify": functional.cross_entropy(logits, batch.targets["labels"], reduction="sum")}, logits)

    def metrics(self, loss: float, examples: Sequence[Example], rows: Sequence[np.ndarray]) -> dict[str, float]:
        """`f1` is the mean over the labels that occur, among the targets or the predictions."""
        targets, predicted = np.array([example.target for example in examples]), np.argmax(rows, axis=1)
        hits = np.bincount(targets[targets == predicted], minlength=self.output.size)
        mentions = np.bincount(np.concatenate([targets, predicted]), minlength=self.output.size)
        f1 = 2 * hits[mentions > 0] / mentions[mentions > 0]
        return {"accuracy": float(hits.sum() / len(targets)), "f1": float(f1.mean())}

    def stored_config(self) -> dict[str, Any]:
        return {
            "id2label": dict(enumerate(self._labels.names)),
            "label2id": {name: index for index, name in enumerate(self._labels.names)},
            "problem_type": "single_label_classification",
        }


def _choose_labels(config: Classify, stored: Classify, setup: TaskSetup) -> tuple[Labels, bool]:
    """The labels, and whether the checkpoint's head already scores them."""
    trained = None
    if stored.labels is not None:
        trained = Labels(stored.labels, numbered=bool(stored.numbered if config.numbered is None else config.numbered))
    if config.labels is not None:
        given = Labels(config.labels, numbered=config.numbered is not False)
        renames = trained is not None and trained.are_placeholders and len(trained.names) == len(given.names)
        return given, renames or (trained is not None and trained.same_as(given))
    if setup.train is None:
        if trained is None:
            raise ZooError("The checkpoint has no trained classify head. Run `zoo train` with head=classify first.")
        return trained, True
    column = setup.columns.label(setup.train)
    if trained is not None and trained.knows_any(setup.train, column):
        return trained, True
    return Labels.found_in(setup.train, column), False


def _require_columns(table: Table) -> None:
    if table.plain:
        raise ZooError(
            f"{table.source} is read as plain text, which has no labels. If it is a table, name it .tsv or .csv."
        )
