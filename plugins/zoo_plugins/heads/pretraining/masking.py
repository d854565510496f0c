"""Chooses the tokens to predict, afresh for each batch."""

import numpy as np

from zoo.api import ZooError
from zoo.data import Tokenizer
from zoo_plugins.heads.pretraining import Mlm

# How byte-level and SentencePiece vocabularies spell a leading space or line break.
_SPACES = "ĠĊ▁"


class Masker:
    def __init__(self, config: Mlm, tokenizer: Tokenizer, vocab_size: int) -> None:
        mask_id = tokenizer.token_id("mask_token")
        if mask_id is None:
            raise ZooError("The tokenizer has no mask token. Add one with special_tokens.mask_token='[MASK]'.")
        self.mask_id, self._config = mask_id, config
        self._maskable = np.ones(vocab_size, bool)
        self._maskable[list(tokenizer.markers)] = False
        self._replacements = np.flatnonzero(self._maskable[: tokenizer.size])
        self._continues = np.zeros(vocab_size, bool)
        if config.whole_word:
            prefix = getattr(tokenizer.backend.model, "continuing_subword_prefix", None)
            for token, index in tokenizer.backend.get_vocab().items():
                self._continues[index] = (
                    token.startswith(prefix) if prefix else token[0].isalnum() and token[0] not in _SPACES
                )

    def __call__(self, ids: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The changed ids, and the ascending positions to predict: 80% hidden, 10% replaced and 10% left."""
        candidates = np.flatnonzero(self._maskable[ids])
        budget = min(max(1, round(len(candidates) * self._config.mask_rate)), self._config.mask_tokens or len(ids))
        chosen = self._whole_words(ids, candidates, budget, random) if self._config.whole_word else []
        positions = np.sort(chosen or random.permutation(candidates)[:budget])
        fate, changed = random.random(len(positions)), ids.copy()
        others = random.choice(self._replacements, len(positions))
        changed[positions] = np.select([fate < 0.8, fate < 0.9], [self.mask_id, others], ids[positions])
        return changed, positions

    def _whole_words(
        self, ids: np.ndarray, candidates: np.ndarray, budget: int, random: np.random.Generator
    ) -> list[int]:
        """Empty if every word is longer than the budget."""
        starts = ~self._continues[ids[candidates[1:]]] | (np.diff(candidates) > 1)
        words = np.split(candidates, np.flatnonzero(starts) + 1)
        chosen: list[int] = []
        for index in random.permutation(len(words)):
            if len(chosen) + len(words[index]) <= budget:
                chosen += words[index].tolist()
        return chosen
