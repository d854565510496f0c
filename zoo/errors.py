"""Errors that are the user's to fix, the wording that they share, and how text reaches a terminal."""

import logging
import re
from collections.abc import Iterable
from difflib import get_close_matches

# Control characters other than tab and line feed, those that reorder or break a line, and halves of surrogate pairs.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LONGEST_QUOTE = 120


class ZooError(Exception):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""


def printable(text: str) -> str:
    """With JSON's escape for each character that a terminal would obey and not show."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str) -> str:
    """A name from a file, with Python's escape for whatever is not visible, line breaks included."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def log_to_terminal() -> None:
    log, handler = logging.getLogger("zoo"), logging.StreamHandler()
    handler.setFormatter(_Printable())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)


def quoted(value: object) -> str:
    """A value from a user's file, on one line and short enough for a message."""
    return _shortened(repr(value))


def listed(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, comma-separated, and a count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(map(_shortened, words[:limit])) + rest


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    longer = [choice for choice in by_folded if word and choice.startswith(word.casefold())]
    if nearest := get_close_matches(word.casefold(), by_folded, n=1) or longer:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {listed(by_folded.values(), limit=20)}."


def _shortened(text: str) -> str:
    half = _LONGEST_QUOTE // 2
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:half]}...{text[-half:]}"
