"""The vocabulary is projected only at the masked positions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output, ZooError
from zoo.data import Example, Table, windows
from zoo.nn import Batch, Outcome, Packed, Rows, Task, TaskSetup, VocabularyReadout
from zoo_plugins.heads.lm.task import perplexity
from zoo_plugins.heads.pretraining import Mlm, Objective
from zoo_plugins.heads.pretraining.documents import documents_of
from zoo_plugins.heads.pretraining.masking import Masker
from zoo_plugins.heads.pretraining.pairs import pairs

_SUGGESTIONS = 5


class PretrainingTask(Task):
    """An example's target is 1 if its second text does not follow its first, and None if it is for prediction."""

    def __init__(self, config: Objective, setup: TaskSetup) -> None:
        self.config, self._setup, self.inherits = config, setup, setup.stored is not None
        self.output = Output(config.output_kind)
        self._masker = Masker(config, setup.tokenizer, setup.model.vocab_size) if isinstance(config, Mlm) else None
        self._paired = config.output_kind != "masked"

    def examples(self, table: Table, *, labelled: bool = True) -> Iterable[Example]:
        return self.all_examples([table]) if labelled else self._to_predict(table)

    def all_examples(self, tables: Iterable[Table]) -> Iterator[Example]:
        """A pair's second part may come from any table."""
        setup = self._setup
        texts = (table.documents(setup.columns.texts(table, pair=False)[0]) for table in tables)
        frame = setup.tokenizer.frame(1 + self._paired)
        room = frame.room(setup.max_length)
        if self._paired:
            drawn = pairs(
                documents_of(chain.from_iterable(texts), setup.tokenizer), room, np.random.default_rng(setup.seed)
            )
            return (Example(*frame.around(first, second)[:2], target=label) for first, second, label in drawn)
        encoded = chain.from_iterable(map(setup.tokenizer.stream_documents, texts))
        return (Example(frame.around(ids)[0], target=0) for runs in encoded for ids in windows(runs, room))

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        """A row's wanted tokens are its first, if the pair is to be judged, and then the masked ones."""
        predicting = examples[0].target is None
        rows, wanted, hidden_ids = [], [], []
        for example in examples:
            ids, positions = example.ids, np.empty(0, np.int64)
            if self._masker is not None:
                ids, positions = (
                    (ids, np.flatnonzero(ids == self._masker.mask_id)) if predicting else self._masker(ids, random)
                )
            rows.append(replace(example, ids=ids))
            wanted.append(np.union1d([0], positions) if self._paired else positions)
            hidden_ids.append((positions, example.ids[positions]))
        tokens = Packed.of(rows).wanting(wanted)
        assert tokens.wanted is not None
        masked = np.concatenate(
            [start + positions for start, (positions, _) in zip(tokens.starts, hidden_ids, strict=True)]
        )
        targets = {"masked": tokens.wanted.searchsorted(masked), "firsts": tokens.wanted.searchsorted(tokens.starts)}
        if not predicting:
            targets["ids"] = np.concatenate([ids for _, ids in hidden_ids])
            targets["unrelated"] = np.array([example.target for example in examples])
        counts = ({"mlm": len(masked)} if self._masker else {}) | ({"nsp": len(examples)} if self._paired else {})
        return Batch(tokens, {name: torch.from_numpy(values).long() for name, values in targets.items()}, counts)

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        assert isinstance(readout, nn.ModuleDict)
        targets, losses = batch.targets, {}
        if self._masker is not None:
            vocabulary = readout["masked"]
            assert isinstance(vocabulary, VocabularyReadout)
            if "ids" not in targets:
                shares, ids = vocabulary(hidden).softmax(1).topk(_SUGGESTIONS)
                return Outcome({}, batch.tokens.by_row(torch.stack([ids.double(), shares.double()], 2)))
            losses["mlm"], _ = vocabulary.loss(hidden[targets["masked"]], targets["ids"])
        if not self._paired:
            return Outcome(losses)
        logits = readout["next_sentence"](hidden[targets["firsts"]])
        if "unrelated" in targets:
            losses["nsp"] = functional.cross_entropy(logits, targets["unrelated"], reduction="sum")
        return Outcome(losses, logits)

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        metrics = {"perplexity": perplexity(losses["mlm"])} if "mlm" in losses else {}
        if self._paired:
            metrics["accuracy"] = float(np.mean(np.argmax(rows, axis=1) == [example.target for example in examples]))
        return metrics

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        decode = self._setup.tokenizer.backend.decode
        for row in rows:
            if self._paired:
                yield {"follows": float(torch.from_numpy(row).softmax(0)[0]), "logits": row.tolist()}
            else:
                yield {
                    "masks": [
                        [{"token": decode([int(i)], False).strip(), "score": s} for i, s in mask]
                        for mask in row.tolist()
                    ]
                }

    def _to_predict(self, table: Table) -> list[Example]:
        setup = self._setup
        if self._paired and self._masker is not None:
            raise ZooError("head=pretraining has two outputs. Set head=mlm or head=nsp to predict one of them.")
        names = setup.columns.texts(table, pair=self._paired)
        examples = list(setup.tokenizer.encode([table.texts(name) for name in names], setup.max_length))
        for row, example in enumerate(examples):
            if self._masker is not None and self._masker.mask_id not in example.ids:
                raise table.error(row, f"nothing to fill in. Write {setup.tokenizer.special['mask_token']} for a word.")
        return examples
