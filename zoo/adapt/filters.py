"""Which stored tensors `compression` and `selective_grad` mean, and the mask of the latter."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

import torch
from torch import Tensor, nn

from zoo.checkpoint import KeyTable
from zoo.config.adapt import Compression, SelectiveGrad, each
from zoo.errors import ZooError, listed
from zoo.nn import Embedding, VocabularyReadout

# An outlier's magnitude is at least this many deviations of its column's magnitudes.
_OUTLIER = 2.25


@dataclass(frozen=True)
class Filters:
    # By stored name.
    formats: Mapping[str, str]
    masked: Collection[str]

    @classmethod
    def of(
        cls,
        model: nn.Module,
        keys: KeyTable,
        compression: Sequence[Compression],
        selective: Sequence[SelectiveGrad],
        adapters: Collection[str],
    ) -> Self:
        """The parameters named in `adapters` are never compressed."""
        parameters = model.named_parameters() if compression or selective else ()
        stored = [(part, name, value) for name, value in parameters for part in keys.find(name)[1]]
        matrices = [part for part, name, value in stored if value.ndim == 2 and name not in adapters]
        formats: dict[str, str] = {}
        for record in reversed(compression):
            chosen = _matching(record.param_filter, matrices, "compression", "matrix")
            formats |= dict.fromkeys(chosen, record.format)

        tables = {m.weight for m in model.modules() if isinstance(m, Embedding | nn.Embedding | VocabularyReadout)}
        trained = {part: value for part, _, value in stored if value.requires_grad}
        masked: set[str] = set()
        for globs in (record.param_filter for record in selective):
            usual = (part for part, value in trained.items() if value.ndim > 1 and value not in tables)
            masked.update(usual if globs is None else _matching(globs, trained, "selective_grad", "trained tensor"))
        return cls(formats, masked)


def _matching(globs: str | list[str], names: Collection[str], key: str, kind: str) -> list[str]:
    found = []
    for glob in each(globs) or [""]:
        if not (own := [name for name in names if fnmatchcase(name, glob)]):
            examples = listed(dict.fromkeys(re.sub(r"\.\d+\.", ".*.", name, count=1) for name in names), limit=20)
            raise ZooError(f"{key}.param_filter: {glob!r} matches no {kind}. These would: {examples}.")
        found += own
    return found


def outliers(weight: Tensor) -> Tensor:
    """The entries that are large for their input column. A single row has no deviation, so all of it counts."""
    if len(weight) == 1:
        return torch.ones_like(weight, dtype=torch.bool)
    return weight.abs() >= _OUTLIER * weight.abs().std(0, keepdim=True)
