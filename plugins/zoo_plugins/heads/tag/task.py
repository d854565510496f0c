"""A word is scored at its first piece. A long sentence becomes several windows, so every word is scored once."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output
from zoo.data import Example, Table, by_row
from zoo.nn import Batch, Confusion, Outcome, Packed, Rows, Task, TaskSetup
from zoo_plugins.heads.labels import Cells, require_labels, settle
from zoo_plugins.heads.tag import Tag
from zoo_plugins.heads.tag.entities import entities, is_entity_tag

_WORD = re.compile(r"\w+|[^\w\s]")


class Words(NamedTuple):
    """The words that a window scores."""

    positions: np.ndarray
    tags: np.ndarray


class Tagging(Task):
    def __init__(self, config: Tag, setup: TaskSetup) -> None:
        self._setup = setup
        self.config, self._labels, self.inherits = settle(config, setup, self._cells)
        self.output = Output("token", len(self._labels))

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        tokenizer, sentences = self._setup.tokenizer, self._sentences(table, labelled)
        tags = self._labels.indices(table, self._cells(table)) if labelled else [(0,) * len(s) for s in sentences]
        # Each word is encoded as it is inside a sentence, after a space.
        distinct = list({word for sentence in sentences for word in sentence})
        encodings = tokenizer.encodings([" " + word for word in distinct])
        pieces = {
            word: e.ids or [tokenizer.token_id("unk_token") or 0] for word, e in zip(distinct, encodings, strict=True)
        }

        frame = tokenizer.frame(1)
        room = frame.room(self._setup.max_length)
        examples = []
        for row, (words, targets) in enumerate(zip(sentences, tags, strict=True)):
            if len(words) != len(targets) or not words:
                raise table.error(row, f"{len(words)} words and {len(targets)} tags. Give words, and one tag for each.")
            ids = np.concatenate([pieces[word] for word in words])
            firsts = np.cumsum([0, *(len(pieces[word]) for word in words[:-1])])
            # Windows overlap by a margin on each side, which gives context and is not scored.
            margin = 0 if len(ids) <= room else room // 8
            windows = firsts // (stride := room - 2 * margin)
            for window in np.unique(windows):
                start, own = max(0, window * stride - margin), windows == window
                framed, _, offset = frame.around(ids[start : start + room])
                examples.append(
                    Example(framed, target=Words(firsts[own] - start + offset, np.array(targets)[own]), row=row)
                )
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        tokens = Packed.of(examples).wanting([example.target.positions for example in examples])
        tags = torch.from_numpy(np.concatenate([example.target.tags for example in examples]))
        return Batch(tokens, {"tags": tags}, {"tag": len(tags)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        logits = readout(hidden)
        loss = functional.cross_entropy(logits, batch.targets["tags"], reduction="sum")
        return Outcome({"tag": loss}, batch.tokens.by_row(logits))

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        """Accuracy is over words. Precision, recall and F1 are over whole entities, if the tags mark any."""
        counts, names = self.confusion(examples, rows).counts, self._labels.names
        metrics = {"accuracy": float(counts.trace() / counts.sum())}
        if not any(map(is_entity_tag, names)):
            return metrics
        hits = true = found = 0
        for windows in by_row(examples, rows):
            expected = set(entities([names[tag] for example, _ in windows for tag in example.target.tags]))
            predicted = set(entities([names[tag] for _, logits in windows for tag in logits.argmax(1)]))
            hits, true, found = hits + len(expected & predicted), true + len(expected), found + len(predicted)
        return metrics | {
            "precision": hits / max(1, found),
            "recall": hits / max(1, true),
            "f1": 2 * hits / max(1, true + found),
        }

    def confusion(self, examples: Sequence[Example], rows: Rows) -> Confusion:
        targets = np.concatenate([example.target.tags for example in examples])
        return Confusion.of(self._labels.names, targets, np.concatenate(rows).argmax(1))

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        for words, windows in zip(self._sentences(table, False), by_row(examples, rows), strict=True):
            shares, best = torch.from_numpy(np.concatenate([logits for _, logits in windows])).softmax(1).max(1)
            tags = [self._labels.names[tag] for tag in best.tolist()]
            found = [
                {"type": kind, "text": " ".join(words[a:b]), "start": a, "end": b} for kind, a, b in entities(tags)
            ]
            yield {"tokens": words, "tags": tags, "scores": shares.tolist(), "entities": found}

    def stored_config(self) -> dict[str, Any]:
        return self._labels.stored_config()

    def _sentences(self, table: Table, labelled: bool) -> list[list[str]]:
        """Text in place of a list is split at spaces if it has tags, and otherwise at punctuation too."""
        column = self._setup.columns.named(table, "text", ["tokens", "words", "text", "sentence"])
        split = str.split if labelled else _WORD.findall
        sentences = [split(cell) if isinstance(cell, str) else cell for cell in table.columns[column]]
        for row, words in enumerate(sentences):
            if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
                raise table.error(row, f"{column!r} is not a list of words. Correct or remove the row.")
        return sentences

    def _cells(self, table: Table) -> Cells:
        column = self._setup.columns.named(table, "label", ["tags", "ner_tags", "labels", "label"])
        cells = [c.split() if isinstance(c, str) else c if isinstance(c, list) else [c] for c in table.columns[column]]
        return require_labels(table, column, cells)
