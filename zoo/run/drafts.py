"""Guesses at the next tokens, from what followed the same words earlier.

A pass over the weights checks several tokens in nearly the time of one, so every right guess is a pass spared.
"""

from collections.abc import Iterable

# By the length of the run of tokens that has been seen before: how many tokens to guess.
_GUESSES = {4: 7, 3: 5, 2: 3, 1: 1}


class Drafts:
    def __init__(self, tokens: Iterable[int]) -> None:
        self._tokens = list(tokens)
        # The position of the token that last followed each run. It is filled on demand, since most replies of a
        # batch never guess.
        self._followers: dict[tuple[int, ...], int] = {}
        self._indexed = 0

    def add(self, token: int) -> None:
        self._tokens.append(token)

    def guess(self) -> list[int]:
        for position in range(self._indexed, len(self._tokens)):
            for run in _GUESSES:
                self._followers[tuple(self._tokens[max(0, position - run) : position])] = position
        self._indexed = len(self._tokens)
        for run, count in _GUESSES.items():
            if start := self._followers.get(tuple(self._tokens[-run:])):
                # A passage that runs up to the present is taken to repeat.
                return (self._tokens[start : start + count] * count)[:count]
        return []
