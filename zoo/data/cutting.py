"""Long texts in pieces that a tokenizer takes one at a time, and runs of ids in windows."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

# No token spans the point between a letter or digit and the space, line break or Chinese stop after it.
_BREAK = re.compile(r"(?<=[^\W_])[ \n\u3002\uff0c]")
# A piece ends at the first break after the usual length. Text with no break is cut at the longest.
_USUAL, _LONGEST = 4096, 1_000_000


def pieces(chunks: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """At least one piece, each with whether it follows a break. How the text came in chunks does not matter."""
    text, follows = "", False
    for chunk in chunks:
        text, start = text + chunk, 0
        while (found := _BREAK.search(text, start + _USUAL, start + _LONGEST)) or len(text) > start + _LONGEST:
            end = found.start() if found else start + _LONGEST
            yield text[start:end], follows
            start, follows = end, bool(found)
        text = text[start:]
    yield text, follows


def windows(runs: Iterable[np.ndarray], width: int) -> Iterator[np.ndarray]:
    """The runs end to end, cut every `width` ids. The last window may be short."""
    rest = np.empty(0, np.int32)
    for run in runs:
        ids = np.concatenate([rest, run])
        whole = len(ids) - len(ids) % width
        yield from ids[:whole].reshape(-1, width)
        rest = ids[whole:]
    if len(rest):
        yield rest
