"""Llama, and the families that differ from it only in settings: the configs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from zoo.api import Activation, Count, ModelConfig, Output, Positive, Rate, Steps, architectures, record
from zoo_plugins.models.llama.scaling import check_scaling

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


@record
class Decoder(ModelConfig):
    causal = True
    usual_norm = "rmsnorm"
    stored_as = {
        "vocab_size": "vocab_size",
        "hidden_size": "hidden_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "num_kv_heads": "num_key_value_heads",
        "head_size": "head_dim",
        "ffn_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "padding_id": "pad_token_id",
        "tied": "tie_word_embeddings",
        "activation": "hidden_act",
        "norm_eps": "rms_norm_eps",
        "init_std": "initializer_range",
        "rope_theta": "rope_theta",
        "rope_scaling": "rope_scaling",
        "attention_dropout": "attention_dropout",
        "token_dropout": "classifier_dropout",
    }
    fixed: ClassVar[Mapping[str, object]] = {
        "partial_rotary_factor": 1,
        "rope_interleaved": False,
        "token_classification_bias": True,
        "is_causal": True,
    }
    # Whether each head's queries and keys pass a norm.
    head_norms: ClassVar[bool] = False
    # What the backbone's names start with in the family's question-answering checkpoints.
    span_prefix: ClassVar[str] = "transformer"

    vocab_size: Count = 32000
    hidden_size: Count = 4096
    num_layers: Count = 32
    num_heads: Count = 32
    # Heads of keys and values. None means `num_heads`.
    num_kv_heads: Count | None = None
    # The width of a head. None means `hidden_size / num_heads`.
    head_size: Count | None = None
    ffn_size: Count = 11008
    max_positions: Count = 2048
    padding_id: Steps | None = None
    tied: bool = False
    activation: Activation = "silu"
    norm_eps: Positive = 1e-6
    # The base of the rotary frequencies.
    rope_theta: Positive = 10000.0
    # `rope_type` is linear, llama3 or yarn. The other keys are those of transformers.
    rope_scaling: dict[str, Any] | None = None
    attention_dropout: Rate = 0
    token_dropout: Rate = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_heads % self.kv_heads:
            raise ValueError(f"num_heads ({self.num_heads}) must be a multiple of num_kv_heads ({self.kv_heads})")
        if self.rope_scaling is not None:
            check_scaling(self.rope_scaling)

    @property
    def kv_heads(self) -> int:
        return self.num_kv_heads or self.num_heads

    @property
    def biases(self) -> tuple[bool, bool, bool]:
        """On queries, keys and values; on the attention's output; and in the feed-forward layer."""
        return False, False, False

    def window(self, layer: int) -> int | None:
        """How many tokens a query sees, itself included."""
        return None

    @classmethod
    def settings_from(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().settings_from(config)
        scaling = dict(config.get("rope_scaling") or config.get("rope_parameters") or {})
        if "rope_theta" in scaling:
            settings["rope_theta"] = scaling.pop("rope_theta")
        kind = scaling.pop("type", "default")
        scaling.setdefault("rope_type", kind)
        return settings | {"rope_scaling": None if scaling == {"rope_type": "default"} else scaling}

    def stored_config(self, output: Output) -> dict[str, Any]:
        return super().stored_config(output) | {
            "head_dim": self.head_size or self.hidden_size // self.num_heads,
            "num_key_value_heads": self.kv_heads,
        }

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.llama.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.llama.keys import key_table

        return key_table(self, output)


@record
class Llama(Decoder):
    model_type = "llama"
    architectures = architectures("Llama", "next_token")
    stored_as = {**Decoder.stored_as, "attention_bias": "attention_bias", "mlp_bias": "mlp_bias"}

    attention_bias: bool = False
    mlp_bias: bool = False

    @property
    def biases(self) -> tuple[bool, bool, bool]:
        return self.attention_bias, self.attention_bias, self.mlp_bias


@record
class Mistral(Decoder):
    model_type = "mistral"
    architectures = architectures("Mistral", "next_token")
    stored_as = {**Decoder.stored_as, "sliding_window": "sliding_window"}
    fixed = {**Decoder.fixed, "layer_types": None}
    span_prefix = "model"

    num_kv_heads: Count | None = 8
    ffn_size: Count = 14336
    max_positions: Count = 131072
    # How many tokens a query sees, itself included. None means all.
    sliding_window: Count | None = 4096

    def window(self, layer: int) -> int | None:
        return self.sliding_window


@record
class Qwen2(Decoder):
    model_type = "qwen2"
    architectures = architectures("Qwen2", "next_token")
    stored_as = {
        **Decoder.stored_as,
        **{key: key for key in ("use_sliding_window", "sliding_window", "max_window_layers", "layer_types")},
    }

    vocab_size: Count = 151936
    num_kv_heads: Count | None = 32
    ffn_size: Count = 22016
    max_positions: Count = 32768
    # Whether `sliding_window` applies at all.
    use_sliding_window: bool = False
    sliding_window: Count | None = 4096
    # The first layer with a window.
    max_window_layers: Steps = 28
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_types is not None and len(self.layer_types) != self.num_layers:
            raise ValueError("layer_types needs an entry for each of num_layers")

    @property
    def biases(self) -> tuple[bool, bool, bool]:
        return True, False, False

    def window(self, layer: int) -> int | None:
        slides = self.layer_types[layer] == "sliding_attention" if self.layer_types else layer >= self.max_window_layers
        return self.sliding_window if self.use_sliding_window and slides else None


@record
class Qwen3(Qwen2):
    model_type = "qwen3"
    architectures = architectures("Qwen3", "next_token")
    stored_as = {**Qwen2.stored_as, "attention_bias": "attention_bias"}
    head_norms = True

    head_size: Count | None = 128
    attention_bias: bool = False

    @property
    def biases(self) -> tuple[bool, bool, bool]:
        return self.attention_bias, self.attention_bias, False
