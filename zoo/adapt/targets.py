"""Which layers a `lora` record means."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from torch import Tensor, nn

from zoo.checkpoint import Key, KeyTable
from zoo.config.adapt import Lora
from zoo.config.model import ModelConfig, Output
from zoo.errors import ZooError, listed
from zoo.nn import Attention, Embedding, FeedForward, Linear, Model, VocabularyReadout

# What other code bases call these classes.
_ALIASES: Mapping[type[nn.Module], set[str]] = {
    Attention: {"MultiheadAttention", "MultiQueryAttention"},
    FeedForward: {"FeedForwardNetwork"},
    VocabularyReadout: {"Linear"},
}


@dataclass(frozen=True, eq=False)
class Target:
    """A stored module: `rows` of the weight of `layer`, from `start`."""

    stored: str
    layer: Any
    start: int
    rows: int
    # The names of the classes from the model down to the layer.
    classes: frozenset[str]
    in_block: bool
    transposed: bool
    # Puts the rows into the order in which they are stored.
    order: Key

    @property
    def is_lookup(self) -> bool:
        return isinstance(self.layer, Embedding | nn.Embedding)

    @property
    def is_table(self) -> bool:
        return self.is_lookup or isinstance(self.layer, VocabularyReadout)

    def is_named(self, end: str) -> bool:
        return f".{self.stored}".endswith(f".{end}")


def targets(model: Model, keys: KeyTable, config: ModelConfig, output: Output) -> Iterator[Target]:
    """Every linear layer and embedding."""
    names: dict[Tensor, str] = {parameter: name for name, parameter in model.named_parameters()}
    second_names = {first: second for second, first in keys.tied.items()}
    for path, layer in model.named_modules():
        if isinstance(layer, Linear | nn.Linear | Embedding | nn.Embedding | VocabularyReadout):
            key, stored = keys.find(names[layer.weight])
            if names[layer.weight] != f"{path}.weight":
                stored = [second_names[stored[0]]] if stored[0] in second_names else []
            sizes, classes = key.sizes(len(layer.weight)), _classes(model, path, config, output)
            for part, (name, end, rows) in enumerate(zip(stored, accumulate(sizes), sizes, strict=False)):
                module, in_block = name.removesuffix(".weight"), path.startswith("blocks.")
                order = Key(path, module, interleaved=key.interleaved[part : part + 1], by_head=key.by_head)
                yield Target(module, layer, end - rows, rows, classes, in_block, key.transposed, order)


def _classes(model: Model, path: str, config: ModelConfig, output: Output) -> frozenset[str]:
    parts, stack = path.split("."), "TransformerDecoder" if config.causal else "TransformerEncoder"
    modules = [model.get_submodule(".".join(parts[:depth])) for depth in range(len(parts) + 1)]
    names = {type(module).__name__ for module in modules} | {config.architectures[output.kind]}
    names.update(*(more for kind, more in _ALIASES.items() if any(isinstance(module, kind) for module in modules)))
    if parts[0] != "readout":
        names |= {config.architectures["hidden"], f"{config.model_type.capitalize()}Model"}
        names |= {stack, f"{stack}Layer"} if parts[0] == "blocks" else {"EmbeddingLayer"}
    return frozenset(names)


def claim(records: Sequence[Lora], free: Sequence[Target]) -> dict[Target, Lora]:
    claimed: dict[Target, Lora] = {}
    for record in records:
        chosen = [target for target in _matching(record, free) if target not in claimed]
        if not chosen:
            raise ZooError("A lora record matches only layers that earlier ones have taken. Put it first.")
        transposed = any(target.transposed for target in chosen)
        if record.fan_in_fan_out not in (None, transposed):
            raise ZooError(
                f"lora.fan_in_fan_out={record.fan_in_fan_out}, but this model stores the targets as "
                f"{'[in, out]' if transposed else '[out, in]'}. Leave the key out."
            )
        claimed |= dict.fromkeys(chosen, record)
    return claimed


def _matching(record: Lora, free: Sequence[Target]) -> list[Target]:
    if not (record.target_modules or record.target_names):
        return [target for target in free if target.in_block and not target.is_table]
    found = [target for target in free if target.classes.issuperset(record.target_modules or ())]
    if not found:
        known = listed(sorted({name for target in free for name in target.classes}), limit=40)
        raise ZooError(
            f"No layer has all of lora.target_modules ({listed(record.target_modules or ())}) on its path. "
            f"The classes here are {known}. For names such as q_proj, use lora.target_names."
        )
    for end in record.target_names or ():
        if not any(target.is_named(end) for target in found):
            known = listed(dict.fromkeys(target.stored.rpartition(".")[2] for target in found), limit=20)
            raise ZooError(f"lora.target_names: {end!r} matches no frozen layer. Choose among {known}.")
    return [target for target in found if not record.target_names or any(map(target.is_named, record.target_names))]
