"""The record that describes a model family and one size of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from zoo.config.record import Count, Positive, Rate, Record, record
from zoo.errors import ZooError

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model

Activation = Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu", "silu"]

# Features of config.json, in any family, that change what the stored tensors mean.
_UNSUPPORTED = ("auto_map", "quantization_config", "pruned_heads", "add_cross_attention")


@dataclass(frozen=True)
class Output:
    """What a head asks a family to put on top of its blocks.

    `sequence` is `size` scores for each row, from the one position that the head selects; `bias` asks for a bias
    even where the family usually has none. `vocabulary` is a `VocabularyReadout` for the next token.
    """

    kind: str
    size: int = 0
    bias: bool = False


@record
class ModelConfig(Record, ABC):
    """A family's defaults must be those that its `config.json` assumes for an absent key."""

    model_type: ClassVar[str]
    causal: ClassVar[bool]
    # Output kind -> the name under "architectures" in config.json.
    architectures: ClassVar[Mapping[str, str]]
    # Field -> key of config.json.
    stored_as: ClassVar[Mapping[str, str]]
    # Key of config.json -> the only value that the family implements.
    fixed: ClassVar[Mapping[str, object]] = {}

    pretrained: str | None = None
    vocab_size: Count
    hidden_size: Count
    num_layers: Count
    num_heads: Count
    max_positions: Count
    init_std: Positive = 0.02
    # Overrules every field whose name ends in `_dropout`.
    dropout: Rate | None = None

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_heads:
            raise ValueError(f"hidden_size ({self.hidden_size}) must be a multiple of num_heads ({self.num_heads})")
        if self.dropout is not None:
            for field in fields(self):
                if field.name.endswith("_dropout"):
                    object.__setattr__(self, field.name, self.dropout)

    @abstractmethod
    def build(self, output: Output) -> Model:
        """The stages and the readout. Called on the meta device; the parameters are filled afterwards."""

    @abstractmethod
    def keys(self) -> KeyTable:
        """How the parameters are named and laid out in a checkpoint."""

    @classmethod
    def settings_from(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        """The fields that a `config.json` sets. Refuses a feature that the family does not implement."""
        refused = [key for key in _UNSUPPORTED if config.get(key)]
        refused += [key for key, value in cls.fixed.items() if config.get(key) not in (None, value)]
        if refused:
            features = ", ".join(f"{key}={config[key]!r}" for key in refused)
            raise ZooError(
                f"The checkpoint's config.json sets {features}, which zoo's {cls.model_type} does not implement. "
                "Use a checkpoint without that feature."
            )
        return {field: config[key] for field, key in cls.stored_as.items() if key in config}

    def stored_config(self, output: Output) -> dict[str, Any]:
        """The family's part of `config.json`."""
        settings = {key: getattr(self, field) for field, key in self.stored_as.items()}
        return {"model_type": self.model_type, "architectures": [self.architectures[output.kind]], **settings}
