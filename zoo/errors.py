"""Errors that are the user's to fix, and the wording that they share."""

from collections.abc import Iterable
from difflib import get_close_matches


class ZooError(Exception):
    """Bad input. The message names the cause and the remedy, and is shown without a traceback."""


def listed(items: Iterable[object], limit: int = 8) -> str:
    """The first few items, comma-separated, and a count of the rest."""
    words = [str(item) for item in items]
    rest = f" and {len(words) - limit} more" if len(words) > limit else ""
    return ", ".join(words[:limit]) + rest


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or all of them if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    longer = [choice for choice in by_folded if word and choice.startswith(word.casefold())]
    if nearest := get_close_matches(word.casefold(), by_folded, n=1) or longer:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from: {listed(by_folded.values(), limit=20)}."
