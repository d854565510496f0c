"""A template that lays out a row's texts, such as "{text}<|sep|>{text_pair}<|cls|>"."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from zoo.data.encoding import ids_of
from zoo.data.table import Example
from zoo.data.tokenizer import Tokenizer
from zoo.errors import ZooError

_FIELDS = ("{text}", "{text_pair}")


class Prompt:
    """The template is the whole input: the tokenizer adds no special tokens of its own."""

    def __init__(self, template: str) -> None:
        self._parts = re.split(r"(\{text\}|\{text_pair\})", template)
        self.pair = "{text_pair}" in self._parts

    def encode(self, tokenizer: Tokenizer, columns: Sequence[Sequence[str]], max_length: int) -> Iterator[Example]:
        """An overlong row loses the end of its longer text, never a token of the template."""
        rows = [
            self._filled([tokenizer.opening(text, max_length) for text in texts])
            for texts in zip(*columns, strict=True)
        ]
        for parts, ids in zip(rows, ids_of(tokenizer.backend, map("".join, rows)), strict=True):
            truncated = len(ids) > max_length
            yield Example(self._cut(tokenizer, parts, max_length) if truncated else ids, truncated=truncated)

    def _filled(self, texts: Sequence[str]) -> list[str]:
        return [texts[_FIELDS.index(part)] if part in _FIELDS else part for part in self._parts]

    def _cut(self, tokenizer: Tokenizer, parts: Sequence[str], max_length: int) -> np.ndarray:
        encoding = tokenizer.backend.encode("".join(parts), add_special_tokens=False)
        # A token belongs to the part that holds its last character. Odd parts are texts.
        owners = np.searchsorted(np.cumsum([len(part) for part in parts]), [end for _, end in encoding.offsets])
        depth = np.arange(len(owners)) - np.searchsorted(owners, owners)
        depth[owners % 2 == 0] = -1
        if (least := np.count_nonzero(depth <= 0)) > max_length:
            raise ZooError(
                f"data.max_length={max_length} leaves no room for text in the prompt. Set it to {least} or more."
            )
        return np.array(encoding.ids, np.int32)[np.sort(np.argsort(depth, kind="stable")[:max_length])]
