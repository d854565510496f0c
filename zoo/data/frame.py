"""The special tokens that a tokenizer puts around one text, or two."""

from collections.abc import Sequence

import numpy as np
import tokenizers

from zoo.data.table import Example
from zoo.errors import ZooError


class Frame:
    def __init__(self, backend: tokenizers.Tokenizer, texts: int) -> None:
        # A vocabulary may have no letters.
        probe = f"a {backend.id_to_token(0)}"
        sample = backend.encode(probe, probe if texts == 2 else None)
        # The parts of a row, in which a sample's token holds the place of each text.
        self._parts: list[np.ndarray] = []
        places: dict[int, int] = {}
        segments = []
        for token, text, segment in zip(sample.ids, sample.sequence_ids, sample.type_ids, strict=True):
            if text not in places:
                places |= {} if text is None else {text: len(self._parts)}
                self._parts.append(np.array([token], np.int32))
                segments.append(segment)
        self._places, self._segments = [places[text] for text in sorted(places)], np.array(segments, np.int8)
        self.size = len(self._parts) - texts

    def room(self, max_length: int) -> int:
        """The tokens left for text."""
        if max_length < len(self._parts):
            raise ZooError(
                f"data.max_length={max_length} leaves no room for text. Set it to {len(self._parts)} or more."
            )
        return max_length - self.size

    def around(self, *texts: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """For ids that are already cut to fit: the ids, their segments, and where the last text starts."""
        parts = self._filled(texts)
        lengths = list(map(len, parts))
        return np.concatenate(parts, dtype=np.int32), self._segments.repeat(lengths), sum(lengths[: self._places[-1]])

    def example(self, texts: Sequence[np.ndarray], room: int) -> Example:
        """The longer of two texts is cut first, and gets the odd token if both are."""
        if len(texts) == 1:
            return Example(np.concatenate(self._filled([texts[0][:room]])), truncated=len(texts[0]) > room)
        first, second = texts
        kept = first[: max(room - len(second), (room + (len(first) > len(second))) // 2)]
        ids, segments, _ = self.around(kept, second[: room - len(kept)])
        return Example(ids, segments, truncated=len(first) + len(second) > room)

    def _filled(self, texts: Sequence[np.ndarray]) -> list[np.ndarray]:
        parts = self._parts.copy()
        for place, ids in zip(self._places, texts, strict=True):
            parts[place] = ids
        return parts
