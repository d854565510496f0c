"""Prints the tokens a second that the hardware allows a job, as measured now. Its argument is a `Trial`."""

import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .cases import Case
from .trial import Trial

_SECONDS = 0.25
# The share of the tokens that a head reads, and that it projects onto the vocabulary. For sft, on the Dolly sample.
_READ = {"tag": 1.0, "qa": 1.0, "embed": 1.0}
_PROJECTED = {"lm": 1.0, "mlm": 0.15, "pretraining": 0.15, "sft": 0.45}


def _best_seconds(call: Callable[[], torch.Tensor]) -> float:
    best, deadline = float("inf"), time.perf_counter() + _SECONDS
    while (started := time.perf_counter()) < deadline:
        call().view(-1)[0].item()
        best = min(best, time.perf_counter() - started)
    return best


def peak_flops(precision: str, device: str) -> float:
    """The best rate of a 1024 x 768 x 3072 product (8192 rows on a GPU), by any route that is at least this precise."""
    rows = 8192 if device == "cuda" else 1024
    x, weight = torch.randn(rows, 768, device=device), torch.randn(3072, 768, device=device)
    routes: list[Callable[[], torch.Tensor]] = [partial(torch.nn.functional.linear, x, weight)]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        routes.append(partial(torch.ops.mkldnn._linear_pointwise, x, weight, None, "none", [], ""))
    if precision != "fp32":
        routes.append(partial(torch.nn.functional.linear, x.bfloat16(), weight.bfloat16()))
    if precision == "int8":
        routes.append(partial(torch._int_mm, x.to(torch.int8), weight.to(torch.int8).T))
    return 2 * rows * 768 * 3072 / min(map(_best_seconds, routes))


def bandwidth(device: str) -> float:
    """Bytes a second, in reading more than any cache holds."""
    values = torch.ones(1 << 26, device=device)
    return values.nbytes / _best_seconds(values.sum)


def products_per_token(case: Case, config: dict[str, Any]) -> float:
    """Multiplications in one forward pass, without the positions that no head reads.

    Attention counts only where all rows have one length, so other jobs' shares of the limit are a little low.
    """

    def setting(*keys: str, default: int = 0) -> int:
        return next((config[key] for key in keys if config.get(key)), default)

    size, layers = setting("hidden_size", "dim", "n_embd"), setting("num_hidden_layers", "n_layers", "n_layer")
    heads = setting("num_attention_heads", "n_heads", "n_head")
    inner = setting("intermediate_size", "hidden_dim", default=4 * size)
    keys_and_values = 2 * size * size * setting("num_key_value_heads", default=heads) // heads
    rest = 2 * size * size + (3 if config["model_type"] in ("llama", "modernbert") else 2) * size * inner
    rest += 0 if case.is_padded else case.max_length * size * (1 if case.head == "lm" else 2)
    projected = _PROJECTED.get(case.head, 0)
    read = _READ.get(case.head, projected)
    return layers * keys_and_values + (layers - 1 + read) * rest + projected * config["vocab_size"] * size


def limit(trial: Trial) -> dict[str, float]:
    case = trial.case
    products = products_per_token(case, json.loads(Path(trial.model, "config.json").read_bytes()))
    if case.command == "generate":
        # One pass over the weights for each token of a batch. Guessed tokens can beat that.
        rate, size = bandwidth(trial.device), {"fp32": 4, "bf16": 2, "int8": 1}[trial.precision]
        return {"limit": case.batch_size * rate / (size * products), "bandwidth": rate}
    # A frozen matrix needs no gradient of its own. Recomputing is avoidable, and so is not counted.
    passes, rate = (
        1 if case.command != "train" else 2 if case.lora_rank else 3,
        peak_flops(trial.precision, trial.device),
    )
    return {"limit": rate / (2 * passes * products), "flops": rate}


if __name__ == "__main__":
    print(json.dumps(limit(Trial.from_argument())))
