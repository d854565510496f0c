"""The hardware's limit, and the arithmetic that a job cannot avoid."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoConfig

from .cases import Case

_MASK_RATE = 0.15


def peak_flops(precision: str, device: str) -> float:
    """The best rate of a 1024 x 768 x 3072 product (8192 rows on a GPU), by any route that is at least this precise."""
    rows, best = 8192 if device == "cuda" else 1024, float("inf")
    for dtype in {torch.float32, torch.bfloat16 if precision == "bf16" else torch.float32}:
        x, weight = (
            torch.randn(rows, 768, dtype=dtype, device=device),
            torch.randn(3072, 768, dtype=dtype, device=device),
        )
        routes: list[Callable[..., torch.Tensor]] = [torch.nn.functional.linear]
        if device == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
            routes.append(lambda x, weight: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
        for route in routes:
            deadline = time.perf_counter() + 1
            while (started := time.perf_counter()) < deadline:
                route(x, weight)[0, 0].item()
                best = min(best, time.perf_counter() - started)
    return 2 * rows * 768 * 3072 / best


def flops_per_token(case: Case, model: Path) -> float | None:
    """In the matrices alone, leaving out attention and the positions that no head reads. So shares are lower bounds.

    None for generation, which memory bandwidth limits.
    """
    if case.command == "generate":
        return None
    config = AutoConfig.from_pretrained(model)
    size, layers, heads = config.hidden_size, config.num_hidden_layers, config.num_attention_heads
    inner = getattr(config, "intermediate_size", 4 * size)
    keys_and_values = 2 * size * size * getattr(config, "num_key_value_heads", heads) // heads
    rest = 2 * size * size + (3 if config.model_type == "llama" else 2) * size * inner
    # The share of tokens that the head reads. For sft it is at least this on the Dolly sample.
    read = {"classify": 0.0, "lm": 1.0, "mlm": _MASK_RATE, "sft": 0.3}[case.head]
    weights = layers * keys_and_values + (layers - 1 + read) * rest + read * config.vocab_size * size
    # A frozen matrix needs no gradient of its own. Recomputing is avoidable, and so is not counted.
    passes = 1 if case.command != "train" else 2 if any(key.startswith("lora.") for key in case.overrides) else 3
    return float(2 * passes * weights)
