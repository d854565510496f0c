"""Documents as sentences of ids. They lie in temporary files, since a pair may draw on any of them."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import islice
from tempfile import TemporaryFile
from typing import Any, TypeVar

import numpy as np

from zoo.data import Tokenizer, pieces
from zoo_plugins.heads.pretraining.pairs import Document

_SENTENCE_END = re.compile(r"\s*\n\s*|(?<=[.!?])\s+|(?<=[。！？])")  # noqa: RUF001
# Ready token ids have no punctuation, so they are cut into sentences of this length.
_READY_SENTENCE = 8
# Sentences encoded at a time.
_GROUP = 4096

T = TypeVar("T")


class _Spans(Sequence[T]):
    """An item for each two neighbouring bounds."""

    def __init__(self, bounds: np.ndarray, item: Callable[[int, int], T]) -> None:
        self._bounds, self._item = bounds, item

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self._item(self._bounds[index], self._bounds[index + 1])


def documents_of(texts: Iterable[Any], tokenizer: Tokenizer) -> Sequence[Document]:
    """Each document that has any tokens."""
    with ExitStack() as stack:
        # The ids, the id at which each sentence starts, and the sentence at which each document starts.
        files = ids_file, sentences_file, documents_file = [stack.enter_context(TemporaryFile()) for _ in range(3)]
        remaining, tokens, count, opens = _sentences(texts), 0, 0, False
        while group := list(islice(remaining, _GROUP)):
            for (first, _), ids in zip(group, tokenizer.encode_documents([text for _, text in group]), strict=True):
                opens |= first
                if len(ids):
                    ids_file.write(ids.astype(np.int32).tobytes())
                    sentences_file.write(np.int64(tokens).tobytes())
                    documents_file.write(np.int64(count).tobytes() * opens)
                    tokens, count, opens = tokens + len(ids), count + 1, False
        for file, closing in zip(files, (0, tokens, count), strict=True):
            file.write(np.int64(closing).tobytes())
            file.flush()
        all_ids, sentences, documents = (
            np.asarray(np.memmap(file, np.int32 if file is ids_file else np.int64, "r")) for file in files
        )
    return _Spans(documents, lambda first, last: _Spans(sentences[first : last + 1], lambda a, b: all_ids[a:b]))


def _sentences(texts: Iterable[Any]) -> Iterator[tuple[bool, Any]]:
    """Each with whether it opens a document."""
    for text in texts:
        if isinstance(text, np.ndarray):
            yield from (
                (not start, text[start : start + _READY_SENTENCE]) for start in range(0, len(text), _READY_SENTENCE)
            )
            continue
        split = enumerate(_SENTENCE_END.split(text.strip())) if isinstance(text, str) else _of_file(text.chunks())
        yield from ((not position, " " + sentence if sentence else "") for position, sentence in split)


def _of_file(chunks: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Each sentence with its position in its document. An empty line ends a document."""
    position, held = 0, ""
    for piece, _ in pieces(chunks):
        *ended, last = re.split(r"\n\s*\n", held + piece)
        for text in ended:
            yield from enumerate(_SENTENCE_END.split(text.strip()), position)
            position = 0
        # The last sentence may go on in the next piece.
        *sentences, held = _SENTENCE_END.split(last.lstrip())
        yield from enumerate(sentences, position)
        position += len(sentences)
    yield position, held.rstrip()
