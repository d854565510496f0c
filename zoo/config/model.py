"""The record that describes a model family and one size of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from zoo.config.initializer import Initializer
from zoo.config.record import Count, Positive, Rate, Record, record
from zoo.errors import ZooError

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model

Activation = Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "quick_gelu", "relu", "leaky_relu_0.1", "silu"]
NormType = Literal["layernorm", "rmsnorm"]
Pooling = Literal["first", "last", "mean", "mean_sqrt", "max"]

# Output kind -> how transformers ends the name of the class with that output.
_CLASS_ENDINGS = {
    "hidden": "Model",
    "sequence": "ForSequenceClassification",
    "token": "ForTokenClassification",
    "span": "ForQuestionAnswering",
    "next_token": "ForCausalLM",
    "masked": "ForMaskedLM",
    "next_sentence": "ForNextSentencePrediction",
    "pretraining": "ForPreTraining",
}

# Features of config.json, in any family, that change what the stored tensors mean.
_UNSUPPORTED = ("auto_map", "quantization_config", "pruned_heads", "add_cross_attention")
# What the model type of a variant starts with, and the keys that config.json then has besides the family's.
_VARIANT = "zoo-"
_NORM_KEYS = {"norm_type": "zoo_norm_type", "norm_kwargs": "zoo_norm_kwargs"}


@dataclass(frozen=True)
class Output:
    """What a head asks a family to put on top of its blocks and final norm.

    `hidden`: nothing. `sequence`: `size` scores from a row's pooled state. `token`: `size` scores for each token.
    `span`: a start and an end score for each token. `next_token`: a `VocabularyReadout`. `masked`, `next_sentence`
    and `pretraining`: a `ModuleDict` with a `VocabularyReadout` as "masked", two scores as "next_sentence", or both.

    `bias` asks for a bias on `sequence` scores even where the family usually has none.
    """

    kind: str
    size: int = 0
    bias: bool = False


def architectures(family: str, *kinds: str) -> dict[str, str]:
    """The usual class names for a family with these outputs, besides the four that any backbone supports."""
    return {kind: family + _CLASS_ENDINGS[kind] for kind in ("hidden", "sequence", "token", "span", *kinds)}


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
    # The type of all the family's norms, if it says. Choosing that one then changes nothing.
    usual_norm: ClassVar[NormType | None] = None

    # The hub id of a catalogue entry's weights, and so the default of `checkpoint`.
    pretrained: str | None = None
    # Rows of the word table.
    vocab_size: Count
    # The width of the residual stream.
    hidden_size: Count
    # Blocks.
    num_layers: Count
    # Attention heads.
    num_heads: Count
    # Positions, which bound the tokens in a row.
    max_positions: Count
    # The deviation of matrices that have no initializer.
    init_std: Positive = 0.02
    # Overrules every field whose name ends in `_dropout`.
    dropout: Rate | None = None
    # Replaces the family's own norms.
    norm_type: NormType | None = None
    # Arguments of the norms, as in torch's LayerNorm.
    norm_kwargs: dict[Literal["eps", "bias", "elementwise_affine"], Any] | None = None
    # For the word, position and segment tables. Each initializer is a name, or a name with parameters.
    embedding_initializer: Initializer | str | None = None
    # For queries, keys and values, and for any other matrix in a block that has none.
    initializer: Initializer | str | None = None
    # For attention's output. None means `initializer`.
    output_layer_initializer: Initializer | str | None = None
    # For the feed-forward layer's input and gate. None means `initializer`.
    ffn_initializer: Initializer | str | None = None
    # For the feed-forward layer's output. None means `output_layer_initializer`, or else `ffn_initializer`.
    ffn_output_layer_initializer: Initializer | str | None = None
    # For the head's matrices, such as an untied output table.
    head_initializer: Initializer | str | None = None

    def __init_subclass__(cls) -> None:
        cls.stored_as = {**getattr(cls, "stored_as", {}), **_NORM_KEYS}

    def __post_init__(self) -> None:
        if self.hidden_size % self.num_heads:
            raise ValueError(f"hidden_size ({self.hidden_size}) must be a multiple of num_heads ({self.num_heads})")
        for name, value in vars(self).items():
            if name.endswith("_dropout") and self.dropout is not None:
                object.__setattr__(self, name, self.dropout)
            elif name.endswith("initializer") and isinstance(value, str):
                object.__setattr__(self, name, Initializer(name=value))
        self._settle_norms()

    def _settle_norms(self) -> None:
        """Leaves in the two keys only what the family cannot do by itself."""
        arguments = {key: value for key, value in (self.norm_kwargs or {}).items() if value is not None}
        for key, value in arguments.items():
            if key == "eps" and not (type(value) in (int, float) and 0 < value < float("inf")):
                raise ValueError("norm_kwargs.eps must be a number above 0")
            if key != "eps" and not isinstance(value, bool):
                raise ValueError(f"norm_kwargs.{key} must be true or false")
        if arguments.get("bias") and (self.norm_type or self.usual_norm) == "rmsnorm":
            raise ValueError("rmsnorm has no bias. Leave norm_kwargs.bias out, or set norm_type=layernorm")
        if "eps" in arguments and hasattr(self, "norm_eps"):
            object.__setattr__(self, "norm_eps", arguments.pop("eps"))
        object.__setattr__(self, "norm_type", None if self.norm_type == self.usual_norm else self.norm_type)
        object.__setattr__(self, "norm_kwargs", arguments or None)

    @property
    def context_length(self) -> int:
        """The most tokens in a row."""
        return self.max_positions

    @property
    def pooling(self) -> Pooling:
        """How a row's states become the input of a `sequence` output."""
        return "last" if self.causal else "first"

    @abstractmethod
    def assemble(self, output: Output) -> Model:
        """The stages and the readout. Called on the meta device; the parameters are filled afterwards."""

    def build(self, output: Output) -> Model:
        """The family's model, with the norms that the config asks for."""
        model = self.assemble(output)
        if self.norm_type or self.norm_kwargs:
            resolve_name("zoo.nn.norms:replace_norms")(model, self.norm_type, **self.norm_kwargs or {})
        return model

    def is_variant(self, output: Output) -> bool:
        """Whether others who read this model type would compute something else. It is then stored under another."""
        return bool(self.norm_type or self.norm_kwargs)

    @abstractmethod
    def keys(self, output: Output) -> KeyTable:
        """How the parameters are named and laid out in a checkpoint."""

    @classmethod
    def reads(cls, model_type: object) -> bool:
        return model_type in (cls.model_type, _VARIANT + cls.model_type)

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
        optional = {field.name for field in fields(cls) if "None" in str(field.type)}
        stored = {field: config[key] for field, key in cls.stored_as.items() if key in config}
        return {field: value for field, value in stored.items() if value is not None or field in optional}

    def stored_config(self, output: Output) -> dict[str, Any]:
        """The family's part of `config.json`."""
        settings = {key: getattr(self, field) for field, key in self.stored_as.items()}
        settings = {key: value for key, value in settings.items() if value or key not in _NORM_KEYS.values()}
        model_type = _VARIANT + self.model_type if self.is_variant(output) else self.model_type
        return {"model_type": model_type, "architectures": [self.architectures[output.kind]], **settings}
