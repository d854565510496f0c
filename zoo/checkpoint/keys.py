"""Key tables: one declaration of how a family's parameters are stored, run in both directions."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from zoo.checkpoint.lazy import LazyTensor
from zoo.errors import ZooError


@dataclass(frozen=True)
class Key:
    """A module in memory and the stored module, or modules, that hold its `weight` and `bias`.

    `{n}` stands for a layer number. Several stored names divide the module's rows, equally or as `shares` says.

    `part` says when the module may start afresh, which is only ever in training with a new head: an `optional` one
    if the checkpoint lacks it, and a `head` one always, since another task's may bear the same name.
    """

    module: str
    stored: str | tuple[str, ...]
    transposed: bool = False
    part: Literal["backbone", "optional", "head"] = "backbone"
    shares: tuple[int, ...] = ()
    # What follows a stored module's name in the names of its weight and its bias.
    leaves: tuple[str, str] = (".weight", ".bias")
    # For the first few stored tensors: the size of heads whose rotary pairs are stored side by side, not half apart.
    interleaved: tuple[int, ...] = ()
    # For one stored tensor that has each head's queries, keys and values together: the number of heads.
    by_head: int = 0

    @property
    def modules(self) -> tuple[str, ...]:
        return (self.stored,) if isinstance(self.stored, str) else self.stored

    def sizes(self, rows: int) -> list[int]:
        """The rows that go to each stored tensor."""
        shares = self.shares or (1,) * len(self.modules)
        return [rows * share // sum(shares) for share in shares]

    def stored_names(self, parameter: str) -> list[str] | None:
        """Where `parameter` is stored, or None if it is not this key's."""
        module, _, leaf = parameter.rpartition(".")
        match = re.fullmatch(re.escape(self.module).replace(r"\{n\}", r"(?P<n>\d+)"), module)
        end = {"weight": self.leaves[0], "bias": self.leaves[1]}.get(leaf, f".{leaf}")
        return [name.format(**match.groupdict()) + end for name in self.modules] if match else None

    def store(self, tensor: LazyTensor) -> list[LazyTensor]:
        if self.by_head:
            tensor = tensor.regrouped(3, self.by_head, tensor.shape[0] // (3 * self.by_head))
        parts = tensor.split(self.sizes(tensor.shape[0]))
        for index, size in enumerate(self.interleaved):
            parts[index] = parts[index].regrouped(2, size // 2)
        return [part.transposed() if self.transposed else part for part in parts]

    def load(self, parts: Sequence[LazyTensor]) -> LazyTensor:
        parts = [part.transposed() if self.transposed else part for part in parts]
        for index, size in enumerate(self.interleaved):
            parts[index] = parts[index].regrouped(size // 2, 2)
        whole = LazyTensor.join(parts)
        return whole.regrouped(self.by_head, 3, whole.shape[0] // (3 * self.by_head)) if self.by_head else whole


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
    # What the backbone's names start with in some other checkpoints.
    other_prefix: str | None = None
    # Stored modules of heads that the family has in transformers but not here. They are left behind.
    other_heads: Sequence[str] = ()
    # Ends of names that are not weights.
    buffers: Sequence[str] = ()
    # Old end of a name -> the present one.
    aliases: Mapping[str, str] = field(default_factory=dict)
    # Second name of a tied tensor -> the name that it is stored under.
    tied: Mapping[str, str] = field(default_factory=dict)
    folds: Sequence[FoldedBias] = ()
    # Stored name -> shape, of the biases that this model lacks but the stored form needs. They are stored as zeros.
    zeros: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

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
        stored = {name: LazyTensor.zeros(shape) for name, shape in self.zeros.items()}
        for parameter, tensor in parameters.items():
            key, names = self.find(parameter)
            stored.update(zip(names, key.store(tensor), strict=True))
        return stored

    def is_head(self, name: str) -> bool:
        """Whether a stored tensor belongs to one of the family's heads, and so may go unused."""
        module, _, leaf = name.rpartition(".")
        heads = [*self.other_heads, *(key.stored for key in self.keys if key.part != "backbone")]
        heads += [second.rpartition(".")[0] for second in self.tied]
        return module in heads and leaf in ("weight", "bias")

    def is_transposed(self, name: str) -> bool:
        """Whether a stored matrix is [in, out]."""
        module = re.sub(r"(?<=\.)\d+(?=\.)", "{n}", name, count=1).rpartition(".")[0]
        return any(key.transposed and {module, name.rpartition(".")[0]} & set(key.modules) for key in self.keys)

    def canonical_names(self, originals: Collection[str]) -> dict[str, str]:
        """Each of a checkpoint's names -> the one that `store` gives."""
        prefixes = (self.prefix, self.other_prefix or self.prefix)
        names = {name: name for name in originals}
        # Training wrappers keep what they wrap as `module`, or as `model`.
        if not any("module" in name.split(".") for key in self.keys for name in key.modules):
            names = {name: f".{name}".replace(".module.", ".")[1:] for name in names}
        if all(name.startswith("model.") for name in names.values()):
            inner = {original: name.removeprefix("model.") for original, name in names.items()}
            names = inner if any(name.startswith(prefixes) for name in inner.values()) else names
        bare = not any(name.startswith(prefixes) for name in names.values())
        for original, name in names.items():
            name = self.prefix + name.removeprefix(prefixes[1]) if name.startswith(prefixes[1]) else name
            for old, new in self.aliases.items():
                name = name.removesuffix(old) + new if name.endswith(old) else name
            names[original] = self.prefix + name if bare and not self.is_head(name) else name
        return names

    def canonical(self, tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """A checkpoint's weights under the names that `store` gives, each tied tensor once."""
        result: dict[str, LazyTensor] = {}
        for original, name in self.canonical_names(tensors).items():
            if name in result:
                raise ZooError(f"The checkpoint holds {name} twice, once as {original}. Remove one of them.")
            if not name.endswith(tuple(self.buffers)):
                result[name] = tensors[original]
        for second, first in self.tied.items():
            copy = result.pop(second, None)
            if copy and not result.setdefault(first, copy).equals(copy):
                raise ZooError(
                    f"The checkpoint's config ties {second} to {first}, but the two differ. "
                    "Set tie_word_embeddings to false in its config.json."
                )
        return result
