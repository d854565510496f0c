"""Start and end scores over overlapping windows of the context."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.api import Output
from zoo.data import Example, Table, by_row
from zoo.nn import Batch, Outcome, Packed, Rows, Task, TaskSetup
from zoo_plugins.heads.qa import Qa
from zoo_plugins.heads.qa.answers import Answers, read_answers, score


class Window(NamedTuple):
    # The positions of the answer's first and last token, or of the null token.
    span: tuple[int, int]
    # The position of the window's part of the context, and the characters [tokens, 2] that each of its tokens covers.
    offset: int
    characters: np.ndarray
    context: str
    answers: list[str]


class QuestionAnswering(Task):
    config: Qa
    output = Output("span", 2)

    def __init__(self, config: Qa, setup: TaskSetup) -> None:
        self._setup, self.inherits = setup, setup.stored is not None
        # A window without the answer points at a token that has seen all of it. A decoder's is an added end token.
        self._null = -1 if setup.model.causal else 0
        self.config = config.over(setup.stored)
        if config.unanswerable is None and (found := setup.collect(self._lack_answers)) is not None:
            self.config = replace(self.config, unanswerable=any(found))

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        tokenizer, config, contexts = self._setup.tokenizer, self.config, self._contexts(table)
        questions = [
            text.strip() for text in table.texts(self._setup.columns.named(table, "text", ["question", "query"]))
        ]
        all_answers = self._answers(table) if labelled else [Answers([])] * len(table)
        distinct = list(dict.fromkeys(contexts))
        encoded = {
            context: (np.array(encoding.ids, np.int32), np.array(encoding.offsets, np.int32))
            for context, encoding in zip(distinct, tokenizer.encodings(distinct, offsets=True), strict=True)
        }
        closing = np.array([tokenizer.token_id("eos_token") or 0] * self._setup.model.causal, np.int32)
        frame = tokenizer.frame(2)
        room = frame.room(self._setup.max_length - len(closing))

        examples = []
        for row, whole_question in enumerate(tokenizer.encode_documents(questions)):
            (ids, characters), answers = encoded[contexts[row]], all_answers[row]
            if not len(ids):
                raise table.error(row, "the context is empty. Fill in or remove the row.")
            question = whole_question[: min(config.max_question_tokens, room // 2)]
            width = room - len(question)
            overlap = min(config.overlap, width // 2)
            first = int(characters[:, 1].searchsorted(answers.start, "right"))
            last = int(characters[:, 0].searchsorted(answers.end)) - 1
            for start in range(0, max(1, len(ids) - overlap), width - overlap):
                framed, segments, offset = frame.around(question, np.append(ids[start : start + width], closing))
                inside = answers.texts and start <= first <= last < start + width
                span = (first - start + offset, last - start + offset) if inside else (self._null % len(framed),) * 2
                window = Window(span, offset, characters[start : start + width], contexts[row], answers.texts)
                cut = start == 0 and len(question) < len(whole_question)
                examples.append(Example(framed, None if self._setup.model.causal else segments, window, row, cut))
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        spans = torch.tensor([example.target.span for example in examples])
        return Batch(Packed.of(examples), {"spans": spans}, {"qa": spans.numel()})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        rows = batch.tokens.by_row(readout(hidden))
        padded = nn.utils.rnn.pad_sequence(list(rows), batch_first=True, padding_value=-math.inf)
        return Outcome({"qa": functional.cross_entropy(padded, batch.targets["spans"], reduction="sum")}, rows)

    def metrics(self, losses: Mapping[str, float], examples: Sequence[Example], rows: Rows) -> dict[str, float]:
        unanswerable = self.config.unanswerable
        if unanswerable is None:
            unanswerable = not all(example.target.answers for example in examples)
        scores = [score(self._best(w, unanswerable)["answer"], w[0][0].target.answers) for w in by_row(examples, rows)]
        return dict(zip(("exact_match", "f1"), np.mean(scores, axis=0).tolist(), strict=True))

    def predictions(self, table: Table, examples: Sequence[Example], rows: Rows) -> Iterator[dict[str, Any]]:
        for row, windows in enumerate(by_row(examples, rows)):
            identifier = {"id": table.columns["id"][row]} if "id" in table.columns else {}
            yield identifier | self._best(windows, bool(self.config.unanswerable))

    def _best(self, windows: Sequence[tuple[Example, np.ndarray]], unanswerable: bool) -> dict[str, Any]:
        """The span with the highest sum of scores. "No answer" wins only if it beats that span in every window."""
        candidates = []
        for example, logits in windows:
            window: Window = example.target
            starts, ends = logits[window.offset : window.offset + len(window.characters)].T
            padded = np.append(ends, [-np.inf] * (self.config.max_answer_tokens - 1))
            sums = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, self.config.max_answer_tokens)
            first, extra = np.unravel_index(sums.argmax(), sums.shape)
            candidates.append(
                (float(sums[first, extra]), int(window.characters[first, 0]), int(window.characters[first + extra, 1]))
            )
        best, start, end = max(candidates)
        null = float(min(logits[self._null].sum() for _, logits in windows))
        if unanswerable and null > best:
            return {"answer": "", "start": None, "end": None, "score": null}
        answer = window.context[start:end].lstrip()
        return {"answer": answer, "start": end - len(answer), "end": end, "score": best}

    def _contexts(self, table: Table) -> list[str]:
        return table.texts(self._setup.columns.named(table, "text_pair", ["context", "passage"]))

    def _lack_answers(self, table: Table) -> list[bool]:
        return [not answers.texts for answers in self._answers(table)]

    def _answers(self, table: Table) -> list[Answers]:
        column = self._setup.columns.named(table, "label", ["answers", "answer"])
        return [read_answers(table, row, column, context) for row, context in enumerate(self._contexts(table))]
