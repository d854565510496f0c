"""Key tables: one declaration of how a family's parameters are stored, run in both directions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from zoo.checkpoint.lazy import LazyTensor
from zoo.errors import ZooError


@dataclass(frozen=True)
class Key:
    """A module in memory and the stored module, or modules, that hold its `weight` and `bias`.

    `{n}` stands for a layer number. With several stored names, each takes an equal share of the module's rows.
    `part` says when a checkpoint may lack the module: `optional` ones unless it has this very head, and `head` ones
    are read only from a checkpoint that has this very head.
    """

    module: str
    stored: str | tuple[str, ...]
    transposed: bool = False
    part: Literal["backbone", "optional", "head"] = "backbone"

    def stored_names(self, parameter: str) -> list[str] | None:
        """Where `parameter` is stored, or None if it is not this key's."""
        module, _, leaf = parameter.rpartition(".")
        match = re.fullmatch(re.escape(self.module).replace(r"\{n\}", r"(?P<n>\d+)"), module)
        names = (self.stored,) if isinstance(self.stored, str) else self.stored
        return [f"{name.format(**match.groupdict())}.{leaf}" for name in names] if match else None

    def store(self, tensor: LazyTensor) -> list[LazyTensor]:
        parts = [tensor] if isinstance(self.stored, str) else tensor.split(len(self.stored))
        return [part.transposed() if self.transposed else part for part in parts]

    def load(self, parts: Sequence[LazyTensor]) -> LazyTensor:
        return LazyTensor.join([part.transposed() if self.transposed else part for part in parts])


@dataclass(frozen=True)
class FoldedBias:
    """The stored form of `linear` has no bias, so its bias is folded into that of the `norm` before it.

    W (x + pinv(W) b) = W x + b, provided that W has independent rows. It loads again as a bias of zero.
    """

    linear: str
    norm: str

    def apply(self, tensors: dict[str, LazyTensor]) -> None:
        if bias := tensors.pop(f"{self.linear}.bias", None):
            weight, shift = tensors[f"{self.linear}.weight"], tensors[f"{self.norm}.bias"]
            extra = np.linalg.pinv(weight.read().astype(np.float64)) @ bias.read()
            tensors[f"{self.norm}.bias"] = LazyTensor.of((shift.read() + extra).astype(shift.dtype))


@dataclass(frozen=True)
class KeyTable:
    """A family's keys, and the variations found in its checkpoints."""

    # What the backbone's names start with. Checkpoints of a bare backbone leave it out.
    prefix: str
    keys: Sequence[Key]
    # Stored modules of the family's heads. They are left behind when the head changes.
    heads: Sequence[str] = ()
    # Ends of names that are not weights.
    buffers: Sequence[str] = ()
    # Old end of a name -> the present one.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Second name of a tied tensor -> the name that it is stored under.
    tied: Mapping[str, str] = field(default_factory=dict)
    folds: Sequence[FoldedBias] = ()

    def find(self, parameter: str) -> tuple[Key, list[str]]:
        for key in self.keys:
            if names := key.stored_names(parameter):
                return key, names
        raise ZooError(f"The model's key table has no entry for {parameter}. Its plugin needs to add one.")

    def store(self, parameters: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """The model's parameters under their stored names."""
        parameters = dict(parameters)
        for fold in self.folds:
            fold.apply(parameters)
        stored = {}
        for parameter, tensor in parameters.items():
            key, names = self.find(parameter)
            stored.update(zip(names, key.store(tensor), strict=True))
        return stored

    def is_head(self, name: str) -> bool:
        module, _, leaf = name.rpartition(".")
        return module in self.heads and leaf in ("weight", "bias")

    def canonical(self, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """A checkpoint's weights under the names that `store` gives, each tied tensor once."""
        bare = not any(name.startswith(self.prefix) for name in tensors)
        result: dict[str, LazyTensor] = {}
        for original, tensor in tensors.items():
            name = original
            for old, new in self.aliases.items():
                name = name.removesuffix(old) + new if name.endswith(old) else name
            name = self.prefix + name if bare and not self.is_head(name) else name
            if name in result:
                raise ZooError(f"The checkpoint holds {name} twice, once as {original}. Remove one of them.")
            if not name.endswith(tuple(self.buffers)):
                result[name] = tensor
        for second, first in self.tied.items():
            copy = result.pop(second, None)
            if (
                copy
                and result.setdefault(first, copy) is not copy
                and not np.array_equal(copy.read(), result[first].read())
            ):
                raise ZooError(
                    f"The checkpoint's config ties {second} to {first}, but the two differ. "
                    "Set tie_word_embeddings to false in its config.json."
                )
        return result
