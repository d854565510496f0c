"""Ways of stretching rotary positions beyond the length that a model was pretrained on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_ORIGINAL = "original_max_position_embeddings"
# Type -> the keys that it needs, and those that it may have.
_KEYS = {
    "linear": ({"factor"}, set()),
    "llama3": ({"factor", "low_freq_factor", "high_freq_factor", _ORIGINAL}, set()),
    "yarn": ({"factor", _ORIGINAL}, {"attention_factor", "beta_fast", "beta_slow"}),
}


def check_scaling(scaling: Mapping[str, Any]) -> None:
    kind = scaling.get("rope_type")
    if kind not in _KEYS:
        raise ValueError(f"rope_scaling {dict(scaling)} is not implemented; its rope_type can be {', '.join(_KEYS)}")
    needed, optional = _KEYS[kind]
    if missing := [key for key in sorted(needed) if not isinstance(scaling.get(key), int | float)]:
        raise ValueError(f"rope_scaling of type {kind} needs a number for {', '.join(missing)}")
    if unknown := scaling.keys() - needed - optional - {"rope_type"}:
        raise ValueError(f"rope_scaling with {', '.join(sorted(unknown))} is not implemented")


def scaled(frequencies: Tensor, theta: float, scaling: Mapping[str, Any] | None) -> tuple[Tensor, float]:
    """The frequencies, with the slow ones divided by `factor`, and the scale of the rotated vectors."""
    if scaling is None:
        return frequencies, 1.0
    slowed = frequencies / scaling["factor"]
    if scaling["rope_type"] == "linear":
        return slowed, 1.0
    if scaling["rope_type"] == "llama3":
        turns = frequencies * scaling[_ORIGINAL] / (2 * math.pi)
        low, high = scaling["low_freq_factor"], scaling["high_freq_factor"]
        return slowed.lerp(frequencies, ((turns - low) / (high - low)).clamp(0, 1)), 1.0

    def index_with(turns: float) -> float:
        """Of the frequency that turns so often within the original length."""
        return len(frequencies) * math.log(scaling[_ORIGINAL] / (2 * math.pi * turns), theta)

    first = max(math.floor(index_with(scaling.get("beta_fast") or 32)), 0)
    last = min(math.ceil(index_with(scaling.get("beta_slow") or 1)), 2 * len(frequencies) - 1)
    ramp = frequencies.new_tensor([(index - first) / (last - first or 0.001) for index in range(len(frequencies))])
    scale = scaling.get("attention_factor") or 1 + 0.1 * math.log(max(1, scaling["factor"]))
    return frequencies.lerp(slowed, ramp.clamp(0, 1)), scale
