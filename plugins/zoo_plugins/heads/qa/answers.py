"""Answers as files give them, and SQuAD's way of scoring them."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from zoo.api import quoted
from zoo.data import Table

_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Answers(NamedTuple):
    # Empty if the question has no answer.
    texts: list[str]
    # The characters of the first one in the context.
    start: int = 0
    end: int = 0


def read_answers(table: Table, row: int, column: str, context: str) -> Answers:
    """A list of {text, answer_start}, one such object with lists for values, or plain text."""
    cell = table.columns[column][row]
    try:
        items = cell if isinstance(cell, list) else [cell]
        if isinstance(cell, dict) and isinstance(cell["text"], list):
            items = [dict(zip(cell, values, strict=True)) for values in zip(*cell.values(), strict=True)]
        items = [{"text": item} if isinstance(item, str) else item for item in items]
        texts = [item["text"].strip() for item in items if item["text"].strip()]
        hint = float(items[0].get("answer_start", 0)) if texts else 0
    except (KeyError, TypeError, ValueError, AttributeError):
        raise table.error(
            row, f"{column!r} is not an answer. Give a list of {{text, answer_start}}, or text."
        ) from None
    if not texts:
        return Answers([])
    # Offsets drift when a context is edited or its line ends change, so the nearest occurrence counts.
    starts = [match.start() for match in re.finditer(f"(?={re.escape(texts[0])})", context)]
    if not starts:
        raise table.error(row, f"the answer {quoted(texts[0])} is not in the context. Quote it exactly.")
    start = min(starts, key=lambda start: abs(start - hint))
    return Answers(texts, start, start + len(texts[0]))


def score(predicted: str, answers: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1 against the nearest answer."""
    guess = _words(predicted)
    truths = [words for words in map(_words, answers) if words] or [[]]
    return float(guess in truths), max(_f1(guess, truth) for truth in truths)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_PUNCTUATION)).split()


def _f1(guess: list[str], truth: list[str]) -> float:
    if not (guess and truth):
        return float(guess == truth)
    return 2 * (Counter(guess) & Counter(truth)).total() / (len(guess) + len(truth))
