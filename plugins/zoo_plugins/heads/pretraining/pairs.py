"""Sentence pairs from documents, in the manner of BERT's pretraining data."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo.api import ZooError

# A document's sentences.
Document = Sequence[np.ndarray]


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
