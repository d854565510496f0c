"""The labelled examples of a split."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from zoo.data.table import Example


class Dataset(Sequence[Example]):
    def __init__(self, examples: list[Example]) -> None:
        self._examples = examples
        # Tokens in each example, and how many examples were cut.
        self.lengths = np.array([len(example.ids) for example in examples])
        self.truncated = sum(example.truncated for example in examples)

    @property
    def fingerprint(self) -> str:
        """Differs whenever the examples do."""
        content = [(example.ids.tolist(), example.target) for example in self._examples]
        return blake2b(repr(content).encode(), digest_size=16).hexdigest()

    def __len__(self) -> int:
        return len(self._examples)

    def __getitem__(self, index: Any) -> Any:
        return self._examples[index]
