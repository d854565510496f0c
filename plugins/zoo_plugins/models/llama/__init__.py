"""Llama, Mistral, Qwen2 and Qwen3: the catalogue."""

from dataclasses import replace

from zoo.api import ModelConfig, Register, hookimpl
from zoo_plugins.models.llama.config import Decoder, Llama, Mistral, Qwen2, Qwen3

_LLAMA3_SCALING = {
    "rope_type": "llama3",
    "factor": 32.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 8192,
}
_SMOL = Llama(vocab_size=49152, max_positions=8192, tied=True, norm_eps=1e-5, rope_theta=100000.0)
_LLAMA2 = Llama(max_positions=4096, norm_eps=1e-5)
_LLAMA3 = Llama(
    vocab_size=128256, max_positions=131072, tied=True, norm_eps=1e-5, rope_theta=500000.0, rope_scaling=_LLAMA3_SCALING
)
_MISTRAL = Mistral(max_positions=32768, norm_eps=1e-5)
_QWEN2 = Qwen2(tied=True, rope_theta=1e6)
_QWEN3 = Qwen3(max_positions=40960, tied=True, rope_theta=1e6)

# Name: hub id, family settings, then layers, hidden size, heads, key and value heads, feed-forward size.
_CATALOGUE: dict[str, tuple[str | None, Decoder, int, int, int, int, int]] = {
    "llama-tiny": (None, Llama(vocab_size=512, max_positions=128), 2, 64, 4, 2, 176),
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M", _SMOL, 30, 576, 9, 3, 1536),
    "smollm2-135m-instruct": ("HuggingFaceTB/SmolLM2-135M-Instruct", _SMOL, 30, 576, 9, 3, 1536),
    "smollm2-360m": ("HuggingFaceTB/SmolLM2-360M", _SMOL, 32, 960, 15, 5, 2560),
    "llama-2-7b": ("meta-llama/Llama-2-7b-hf", _LLAMA2, 32, 4096, 32, 32, 11008),
    "llama-3.2-1b": ("meta-llama/Llama-3.2-1B", _LLAMA3, 16, 2048, 32, 8, 8192),
    "mistral-tiny": (None, Mistral(vocab_size=512, max_positions=128, sliding_window=32), 2, 64, 4, 2, 176),
    "mistral-7b": ("mistralai/Mistral-7B-v0.1", _MISTRAL, 32, 4096, 32, 8, 14336),
    "qwen2-tiny": (None, Qwen2(vocab_size=512, max_positions=128), 2, 64, 4, 2, 176),
    "qwen2.5-0.5b": ("Qwen/Qwen2.5-0.5B", _QWEN2, 24, 896, 14, 2, 4864),
    "qwen3-tiny": (None, Qwen3(vocab_size=512, max_positions=128, head_size=32), 2, 64, 4, 2, 176),
    "qwen3-0.6b": ("Qwen/Qwen3-0.6B", _QWEN3, 28, 1024, 16, 8, 3072),
}


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    for name, (hub_id, family, layers, hidden, heads, kv_heads, inner) in _CATALOGUE.items():
        model = replace(
            family,
            pretrained=hub_id,
            num_layers=layers,
            hidden_size=hidden,
            num_heads=heads,
            num_kv_heads=kv_heads,
            ffn_size=inner,
        )
        weights = f", from {hub_id}" if hub_id else " and no weights, for trying things out"
        register(name, model, f"{type(family).__name__} with {layers} layers{weights}")
