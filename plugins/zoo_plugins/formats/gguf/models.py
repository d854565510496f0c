"""The decoders' tensors and settings as llama.cpp names them."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from zoo.api import ModelConfig, ZooError, listed
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.formats.families import decoder_inputs, head_size
from zoo_plugins.models.gpt2 import Gpt2
from zoo_plugins.models.llama.config import Decoder, Llama, Qwen2, Qwen3

FAMILIES: dict[str, type[ModelConfig]] = {"gpt2": Gpt2, "llama": Llama, "qwen2": Qwen2, "qwen3": Qwen3}
# Llama 3's scaling is stored as what each frequency is divided by.
DIVISORS = "rope_freqs.weight"

# Field -> key, after the architecture's name.
_SIZES = {
    "max_positions": "context_length",
    "hidden_size": "embedding_length",
    "num_layers": "block_count",
    "num_heads": "attention.head_count",
    "ffn_size": "feed_forward_length",
}
_GPT2 = _SIZES | {"norm_eps": "attention.layer_norm_epsilon"}
_ROTARY = _SIZES | {"norm_eps": "attention.layer_norm_rms_epsilon", "rope_theta": "rope.freq_base"}
_ROTARY |= {"num_kv_heads": "attention.head_count_kv", "head_size": "attention.key_length"}
_HEAD_SIZES = ("attention.key_length", "attention.value_length", "rope.dimension_count")
_ORIGINAL = "original_max_position_embeddings"
_SCALING = {
    "rope_type": "rope.scaling.type",
    "factor": "rope.scaling.factor",
    _ORIGINAL: "rope.scaling.original_context_length",
}
_LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0, _ORIGINAL: 8192}


def architecture_name(model: ModelConfig) -> str:
    return model.model_type if model.model_type in FAMILIES else "llama"


def key_table(model: ModelConfig, architecture: str) -> KeyTable:
    inputs = [Key("blocks.{n}.attention.qkv", "blk.{n}.attn_qkv"), Key("blocks.{n}.feed_forward.up", "blk.{n}.ffn_up")]
    if isinstance(model, Decoder):
        qkv = tuple(f"blk.{{n}}.attn_{part}" for part in "qkv")
        inputs = decoder_inputs(model, qkv, ("blk.{n}.ffn_gate", "blk.{n}.ffn_up"), paired=architecture == "llama")
    return KeyTable(
        prefix="",
        keys=[
            *inputs,
            Key("embeddings.words", "token_embd"),
            Key("embeddings.positions", "position_embd"),
            Key("blocks.{n}.attention_norm", "blk.{n}.attn_norm"),
            Key("blocks.{n}.attention.q_norm", "blk.{n}.attn_q_norm"),
            Key("blocks.{n}.attention.k_norm", "blk.{n}.attn_k_norm"),
            Key("blocks.{n}.attention.out", "blk.{n}.attn_output"),
            Key("blocks.{n}.feed_forward_norm", "blk.{n}.ffn_norm"),
            Key("blocks.{n}.feed_forward.down", "blk.{n}.ffn_down"),
            Key("norm", "output_norm"),
            Key("readout", "output"),
        ],
    )


def settings_of(model: ModelConfig) -> dict[str, Any]:
    """The nearest that llama.cpp has, without the architecture's name. Reading them back shows what is lost."""
    if isinstance(model, Gpt2):
        return {key: getattr(model, field) for field, key in _GPT2.items()} | {_SIZES["ffn_size"]: model.inner_size}
    assert isinstance(model, Decoder)
    settings = {key: getattr(model, field) for field, key in _ROTARY.items()}
    settings |= {_ROTARY["num_kv_heads"]: model.kv_heads, **dict.fromkeys(_HEAD_SIZES, head_size(model))}
    if (scaling := model.rope_scaling) and scaling["rope_type"] != "llama3":
        settings |= {key: scaling[field] for field, key in _SCALING.items() if field in scaling}
        settings[_SCALING["factor"]] = float(scaling["factor"])
    return settings


def divisors_of(model: ModelConfig, scaling: Mapping[str, Any] | None) -> np.ndarray | None:
    if not (isinstance(model, Decoder) and scaling and scaling["rope_type"] == "llama3"):
        return None
    turns = (
        scaling[_ORIGINAL] / (2 * np.pi) / model.rope_theta ** (np.arange(0, head_size(model), 2) / head_size(model))
    )
    kept = np.interp(turns, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / scaling["factor"])).astype(np.float32)


def model_of(
    architecture: str,
    settings: Mapping[str, Any],
    vocab_size: int,
    names: Collection[str],
    divisors: np.ndarray | None,
    likely: Mapping[str, Any] | None,
) -> ModelConfig:
    """`names` are those of the tensors. `likely` is a Llama 3 scaling that may explain the divisors."""
    family, keys = FAMILIES[architecture], _GPT2 if architecture == "gpt2" else _ROTARY
    known = {*keys.values(), "vocab_size", *(() if family is Gpt2 else (*_HEAD_SIZES, *_SCALING.values()))}
    if unknown := [f"{architecture}.{key}={value}" for key, value in settings.items() if value and key not in known]:
        raise ZooError(f"The file sets {listed(unknown)}, which zoo does not implement. Use the original model.")
    fields = {field: settings[key] for field, key in keys.items() if key in settings or field in _SIZES}
    fields |= {"vocab_size": vocab_size, "tied": "output.weight" not in names}
    if family is Gpt2:
        return Gpt2(**fields)
    fields = {"num_kv_heads": None, "head_size": None} | fields
    if family is Llama:
        fields |= {"attention_bias": "blk.0.attn_q.bias" in names, "mlp_bias": "blk.0.ffn_up.bias" in names}
    if settings.get(_SCALING["rope_type"], "none") != "none":
        fields["rope_scaling"] = {field: settings[key] for field, key in _SCALING.items() if key in settings}
    model = family(**fields)
    assert isinstance(model, Decoder)
    if partial := [
        f"{key}={settings[key]}" for key in _HEAD_SIZES if settings.get(key) not in (None, head_size(model))
    ]:
        raise ZooError(
            f"The file sets {listed(partial)} for heads of {head_size(model)}, which zoo does not implement."
        )
    if divisors is None:
        return model
    for scaling in (likely, _LLAMA3 | {"factor": round(float(divisors.max()), 4)}):
        expected = divisors_of(model, scaling)
        if expected is not None and np.allclose(expected, divisors, rtol=1e-5):
            return replace(model, rope_scaling=dict(scaling or {}))
    raise ZooError(f"The file's {DIVISORS} is not Llama 3's usual scaling. Give the model's config.json as --config.")
