"""GPT-NeoX: the config and the catalogue."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

__zoo_api__ = 1

from zoo.api import Activation, Count, ModelConfig, Output, Positive, Rate, Register, Share, ZooError, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


@record
class NeoX(ModelConfig):
    model_type = "gpt_neox"
    causal = True
    architectures = {
        "hidden": "GPTNeoXModel",
        "next_token": "GPTNeoXForCausalLM",
        "sequence": "GPTNeoXForSequenceClassification",
    }
    stored_as = {
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "ffn_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
        "init_std": "initializer_range",
        "rope_theta": "rotary_emb_base",
        "rotary_share": "rotary_pct",
        "parallel": "use_parallel_residual",
        **{key: key for key in ("vocab_size", "hidden_size", "hidden_dropout", "attention_dropout")},
    }
    fixed = {"attention_bias": True, "tie_word_embeddings": False, "rope_scaling": None}

    vocab_size: Count = 50432
    hidden_size: Count = 6144
    num_layers: Count = 44
    num_heads: Count = 64
    ffn_size: Count = 24576
    max_positions: Count = 2048
    activation: Activation = "gelu"
    norm_eps: Positive = 1e-5
    rope_theta: Positive = 10000.0
    rotary_share: Share = 0.25
    parallel: bool = True
    hidden_dropout: Rate = 0
    attention_dropout: Rate = 0

    @classmethod
    def settings_from(cls, config: Mapping[str, Any]) -> dict[str, Any]:
        rope = config.get("rope_parameters") or {}
        if rope.get("rope_type", "default") != "default":
            raise ZooError("The checkpoint scales its rotary positions. Use one that does not.")
        newer = {"rope_theta": "rope_theta", "rotary_share": "partial_rotary_factor"}
        return super().settings_from(config) | {field: rope[key] for field, key in newer.items() if key in rope}

    def assemble(self, output: Output) -> Model:
        from .model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from .model import key_table

        return key_table(self)


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    tiny = NeoX(vocab_size=512, hidden_size=64, num_layers=2, num_heads=4, ffn_size=256, max_positions=128)
    register("neox-tiny", tiny, "GPT-NeoX with 2 layers and no weights")
