"""ModernBERT: the config and the catalogue."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from zoo.api import (
    Activation,
    Count,
    ModelConfig,
    Output,
    Pooling,
    Positive,
    Rate,
    Register,
    Steps,
    ZooError,
    architectures,
    hookimpl,
    record,
)

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model

_THETAS = {"full_attention": "global_rope_theta", "sliding_attention": "local_rope_theta"}
_SAME_NAME = (
    "vocab_size hidden_size norm_eps norm_bias attention_bias mlp_bias classifier_bias decoder_bias classifier_pooling "
    "classifier_activation embedding_dropout attention_dropout mlp_dropout classifier_dropout local_attention "
    "global_rope_theta local_rope_theta layer_types"
)


@record
class ModernBert(ModelConfig):
    model_type = "modernbert"
    causal = False
    usual_norm = "layernorm"
    architectures = architectures("ModernBert", "masked")
    stored_as = {
        **{name: name for name in _SAME_NAME.split()},
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "ffn_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "padding_id": "pad_token_id",
        "activation": "hidden_activation",
        "init_std": "initializer_range",
        "global_every": "global_attn_every_n_layers",
    }
    fixed = {"tie_word_embeddings": True, "rope_scaling": None}

    vocab_size: Count = 50368
    hidden_size: Count = 768
    num_layers: Count = 22
    num_heads: Count = 12
    ffn_size: Count = 1152
    max_positions: Count = 8192
    padding_id: Steps | None = 50283
    activation: Activation = "gelu"
    norm_eps: Positive = 1e-5
    # Whether the norms have a bias.
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    # Whether the dense layer in each head has a bias.
    classifier_bias: bool = False
    # Whether the masked-token projection has a bias.
    decoder_bias: bool = True
    # A sequence is scored at its first token, or by the mean of all.
    classifier_pooling: Literal["cls", "mean"] = "cls"
    # After the dense layer in each head.
    classifier_activation: Activation = "gelu"
    embedding_dropout: Rate = 0
    attention_dropout: Rate = 0
    # Inside the feed-forward layer.
    mlp_dropout: Rate = 0
    # Before a sequence's or a token's scores.
    classifier_dropout: Rate = 0
    # Every so many layers see the whole row, and the rest a window.
    global_every: Count = 3
    # Says for each layer whether it sees the whole row, in place of the family's rule.
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    # The window, half of it on each side.
    local_attention: Count = 128
    # The base of the rotary frequencies in layers that see the whole row.
    global_rope_theta: Positive = 160000.0
    # The same in layers with a window.
    local_rope_theta: Positive = 10000.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layer_types is not None and len(self.layer_types) != self.num_layers:
            raise ValueError("layer_types needs an entry for each of num_layers")

    @property
    def pooling(self) -> Pooling:
        return "first" if self.classifier_pooling == "cls" else "mean"

    @classmethod
    def settings_from(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        settings = super().settings_from(config)
        for kind, rope in (config.get("rope_parameters") or {}).items():
            if kind not in _THETAS or rope.get("rope_type", "default") != "default":
                raise ZooError(f"The checkpoint scales its rotary positions ({rope}), which zoo's modernbert does not.")
            settings |= {_THETAS[kind]: rope["rope_theta"]} if "rope_theta" in rope else {}
        return settings

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.modernbert.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.modernbert.keys import key_table

        return key_table(self, output)


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    base = ModernBert(pretrained="answerdotai/ModernBERT-base", classifier_pooling="mean")
    large = replace(
        base, pretrained="answerdotai/ModernBERT-large", hidden_size=1024, num_layers=28, num_heads=16, ffn_size=2624
    )
    tiny = ModernBert(
        vocab_size=512,
        hidden_size=64,
        num_layers=2,
        num_heads=4,
        ffn_size=96,
        max_positions=128,
        padding_id=0,
        local_attention=16,
    )
    register("modernbert-tiny", tiny, "ModernBERT with 2 layers and no weights, for trying things out")
    register("modernbert-base", base, "ModernBERT with 22 layers, English and code")
    register("modernbert-large", large, "ModernBERT with 28 layers, English and code")
