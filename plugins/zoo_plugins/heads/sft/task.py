"""The targets are the assistant's messages, each with the token that ends it."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import ZooError
from zoo.data import Chat, Example, Message, Table
from zoo.nn import Batch, Outcome, Packed, TaskSetup, VocabularyReadout
from zoo_plugins.heads.lm.task import LanguageModelling
from zoo_plugins.heads.sft import Sft
from zoo_plugins.heads.sft.conversations import conversations

# What a template is told when it asks for the date, so that the same file gives the same examples on any day.
_DATE = datetime(2025, 1, 1)


class Replying(LanguageModelling):
    """An example's target is the positions of the tokens to learn."""

    generates = True

    def __init__(self, config: Sft, setup: TaskSetup) -> None:
        super().__init__(config, setup)
        tokenizer = setup.tokenizer
        if "eos_token" not in tokenizer.special:
            raise ZooError("The tokenizer has no end token. Add one with special_tokens.eos_token='<|end|>'.")
        self._chat = Chat(tokenizer, _DATE)
        tokenizer.chat_template = self._chat.template  # So that it is saved with the model, and used to generate.
        ends = {tokenizer.special["eos_token"], *tokenizer.markers.values()}
        self._end = re.compile(r"\s*(?:{})".format("|".join(map(re.escape, sorted(ends, key=len, reverse=True)))))

    def examples(self, table: Table, *, labelled: bool = True) -> list[Example]:
        rendered = []
        for row, messages in enumerate(conversations(table, self.setup.columns, labelled=labelled)):
            try:
                rendered.append(
                    self._with_replies(messages) if labelled else (self._chat.render(messages, reply=True), [])
                )
            except ZooError as error:
                raise table.error(row, str(error)) from None
        encodings = self.setup.tokenizer.encodings([text for text, _ in rendered], offsets=labelled)
        examples, width = [], self.setup.max_length
        for encoding, (_, replies) in zip(encodings, rendered, strict=True):
            ids = np.array(encoding.ids, np.int32)
            if not labelled:
                examples.append(Example(ids))
                continue
            ends = np.array(encoding.offsets)[:, 1]
            targets = np.flatnonzero(np.any([(start < ends) & (ends <= end) for start, end in replies], axis=0))
            # An overlong row loses its end, but first the start of a prompt that would take over half of it.
            skip = max(0, min(len(ids) - width, targets[0] - width // 2))
            kept = targets[(skip < targets) & (targets < skip + width)] - skip
            examples.append(Example(ids[skip : skip + width], target=kept, truncated=len(ids) > width))
        return examples

    def batch(self, examples: Sequence[Example], random: np.random.Generator) -> Batch:
        tokens = Packed.of(examples).wanting([example.target - 1 for example in examples])
        targets = torch.from_numpy(
            np.concatenate([example.ids[example.target] for example in examples], dtype=np.int64)
        )
        return Batch(tokens, {"next": targets}, {"sft": len(targets)})

    def forward(self, readout: nn.Module, hidden: Tensor, batch: Batch) -> Outcome:
        assert isinstance(readout, VocabularyReadout)
        return Outcome({"sft": readout.loss(hidden, batch.targets["next"])[0]})

    def _with_replies(self, messages: Sequence[Message]) -> tuple[str, list[tuple[int, int]]]:
        """The conversation's text up to the end of its last reply, and the characters of each reply."""
        turns = [index for index, message in enumerate(messages) if message["role"] == "assistant" and index]
        if not turns:
            raise ZooError("there is no reply to learn. Add an assistant's message after the user's.")
        text, replies = self._chat.render(messages[: turns[-1] + 1], reply=False), []
        for turn in turns:
            before = self._chat.render(messages[:turn], reply=True)
            content = messages[turn]["content"].strip()
            found = text.find(content, len(before)) if text.startswith(before) else -1
            if found < 0:
                raise ZooError("the chat template rewrites a turn, so its reply cannot be found. Use one turn a row.")
            end = found + len(content)
            if closing := self._end.match(text, end):
                end = closing.end()
            elif turn == turns[-1]:
                text = text[:end] + self.setup.tokenizer.special["eos_token"]
                end = len(text)
            replies.append((len(before), end))
        return text[:end], replies
