"""Sentence pairs from documents, in the manner of BERT's pretraining data."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zoo.api import ZooError
from zoo.data import Tokenizer

_SENTENCE_END = re.compile(r"\s*\n\s*|(?<=[.!?])\s+|(?<=[。！？])")  # noqa: RUF001
# Ready token ids have no punctuation, so they are cut into sentences of this length.
_READY_SENTENCE = 8

Document = list[np.ndarray]


def documents_of(texts: Sequence[Any], tokenizer: Tokenizer, *, plain: bool) -> list[Document]:
    """Each document's sentences. In a plain text file an empty line ends a document."""
    if isinstance(texts[0], np.ndarray):
        return [np.split(ids, range(_READY_SENTENCE, len(ids), _READY_SENTENCE)) for ids in texts]
    split = [_SENTENCE_END.split(text.strip()) for text in (re.split(r"\n\s*\n", texts[0]) if plain else texts)]
    encoded = tokenizer.encode_documents(
        [" " + sentence if sentence else "" for sentences in split for sentence in sentences]
    )
    return [document for sentences in split if (document := [ids for _ in sentences if len(ids := next(encoded))])]


def pairs(
    documents: Sequence[Document], room: int, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Two runs of sentences that fit `room` together, and 1 if the second does not follow the first."""
    for index, document in enumerate(documents):
        start = 0
        while start < len(document):
            end = max(_run_end(document, start, room), min(start + 2, len(document)))
            split = int(random.integers(start + 1, end)) if end - start > 1 else end
            first = np.concatenate(document[start:split])
            if unrelated := split == end or random.random() < 0.5:
                other, begin = _elsewhere(documents, index, split, random)
                second = np.concatenate(other[begin : _run_end(other, begin, room - len(first))])
            else:
                second = np.concatenate(document[split:end])
            # The longer one is cut, and never at the seam between the two.
            first = first[-max(room - len(second), room // 2) :]
            yield first, second[: room - len(first)], int(unrelated)
            start = split if unrelated else end


def _run_end(document: Document, start: int, room: int) -> int:
    """Past the sentences that fit, and past one at least."""
    end, length = start + 1, len(document[start])
    while end < len(document) and (length := length + len(document[end])) <= room:
        end += 1
    return end


def _elsewhere(
    documents: Sequence[Document], index: int, following: int, random: np.random.Generator
) -> tuple[Document, int]:
    """A sentence of another document or, if there is none, any but the one that follows."""
    if len(documents) > 1:
        other = documents[(index + int(random.integers(1, len(documents)))) % len(documents)]
        return other, int(random.integers(len(other)))
    count = len(documents[0])
    if count < 2:
        raise ZooError("The text has only one sentence, and pairs need more. Give a longer text.")
    return documents[0], int((following + random.integers(1, count)) % count)
