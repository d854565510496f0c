"""Many texts as ids. Words repeat, so where a tokenizer treats each word by itself, each is encoded only once."""

import json
import re
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import tokenizers

# Rows and characters encoded at a time. The library's results are many times larger than the ids that are kept.
_BATCH_ROWS, BATCH_CHARACTERS = 2048, 1 << 18
# The characters in the words that are remembered.
_REMEMBERED = 1 << 21
# A word runs up to a space that follows something other than white space.
_WORD = re.compile(r"\s*+\S++(?:[^\S ]\s*+\S*+)*+|\s++")
# A normalizer and then pre-tokenizers that never look past the end of such a word.
_BY_WORD = re.compile(r"(BertNormalizer )?BertPreTokenizer|(NFC )?(Digits )?ByteLevel")


def batches(rows: Iterable[Any]) -> Iterator[list[Any]]:
    """A row is a text or a pair of texts."""
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row) if isinstance(row, str) else sum(map(len, row))
        if len(batch) == _BATCH_ROWS or size >= BATCH_CHARACTERS:
            yield batch
            batch, size = [], 0
    yield batch


def ids_of(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> Iterator[np.ndarray]:
    """With no special tokens around them."""
    if not goes_by_word(backend):
        yield from (np.array(ids, np.int32) for ids in _encoded(backend, texts))
        return
    known: dict[str, bytes] = {}
    size, join = 0, bytearray().join
    for batch in batches(texts):
        if size > _REMEMBERED:
            known, size = {}, 0
        rows = list(map(_words, batch))
        new = list(set(chain.from_iterable(rows)).difference(known))
        known.update(zip(new, (array("i", ids).tobytes() for ids in _encoded(backend, new)), strict=True))
        size += sum(map(len, new))
        yield from (np.frombuffer(join(map(known.__getitem__, words)), np.int32) for words in rows)


def goes_by_word(backend: tokenizers.Tokenizer) -> bool:
    """Whether any text's ids are certain to be those of its words, end to end."""
    whole = [
        json.loads(part.__getstate__()) for part in (backend.normalizer, backend.pre_tokenizer) if part is not None
    ]
    steps = [step for part in whole for step in part.get("normalizers", part.get("pretokenizers", [part]))]
    kinds = " ".join(step["type"] for step in steps)
    if not _BY_WORD.fullmatch(kinds) or not steps[-1].get("use_regex", True) or getattr(backend.model, "dropout", None):
        return False
    added = backend.get_added_tokens_decoder().values()
    spaced = [token.content for token in added if re.search(r"\s", token.content)]
    # A run of spaces lies within a word, unless the normalizer makes more of them.
    within = all(content.isspace() and "BertNormalizer" not in kinds for content in spaced)
    return within and not any(token.rstrip or token.single_word for token in added)


def _words(text: str) -> list[str]:
    """Most texts have no white space but single spaces, and those split several times faster without the pattern."""
    return text.replace(" ", "\0 ").split("\0") if text.isprintable() and "  " not in text else _WORD.findall(text)


def _encoded(backend: tokenizers.Tokenizer, texts: Iterable[str]) -> Iterator[list[int]]:
    return (each.ids for batch in batches(texts) for each in backend.encode_batch_fast(batch, add_special_tokens=False))
