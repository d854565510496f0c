"""The config's initializers, applied to any family by the role of each matrix."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from zoo.config.initializer import Initializer
from zoo.config.model import ModelConfig
from zoo.errors import ZooError
from zoo.nn import Attention, Embedding, FeedForward

# Role -> the keys that it may take its initializer from. The first that is set counts.
_KEYS = {
    "table": ["embedding_initializer"],
    "inner": ["initializer"],
    "attention_output": ["output_layer_initializer", "initializer"],
    "ffn_input": ["ffn_initializer", "initializer"],
    "ffn_output": ["ffn_output_layer_initializer", "output_layer_initializer", "ffn_initializer", "initializer"],
    "head": ["head_initializer"],
}


def initializers(config: ModelConfig, model: nn.Module) -> dict[str, Initializer]:
    """By parameter name, for the matrices whose first values the config sets."""
    roles = {
        name: _role(model, name.rpartition(".")[0])
        for name, parameter in model.named_parameters()
        if parameter.ndim > 1 and name.endswith(".weight")
    }
    # Whether the head has a matrix of its own depends on the task, and not on the family.
    served = {key for role in (*roles.values(), "head") for key in _KEYS[role]}
    chosen: dict[str, Any] = {}
    for role, keys in _KEYS.items():
        if getattr(config, keys[0]) and keys[0] not in served:
            raise ZooError(f"model.{keys[0]} is set, but {config.model_type} has no such layer. Use model.initializer.")
        chosen[role] = next(filter(None, (getattr(config, key) for key in keys)), None)
    return {name: chosen[role] for name, role in roles.items() if chosen[role]}


def _role(model: nn.Module, path: str) -> str:
    above, _, leaf = path.rpartition(".")
    parent = model.get_submodule(above)
    if isinstance(model.get_submodule(path), Embedding | nn.Embedding):
        return "table"
    if path.partition(".")[0] == "readout":
        return "head"
    if isinstance(parent, FeedForward):
        return "ffn_output" if leaf == "down" else "ffn_input"
    return "attention_output" if isinstance(parent, Attention) and leaf == "out" else "inner"


def draw_(weight: Tensor, initializer: Initializer, generator: torch.Generator) -> None:
    """Fill a weight [out, in, ...]."""
    plain = initializer.for_fans(weight[0].numel(), weight[:, 0].numel())
    mean, std, (low, high) = plain.mean or 0, plain.deviation, plain.bounds
    match plain.name:
        case "eye":
            nn.init.eye_(weight)
        case "uniform":
            weight.uniform_(low, high, generator=generator)
        case "normal":
            weight.normal_(mean, std, generator=generator)
        case "truncated_normal":
            first, last = (math.erf((bound - mean) / (std * math.sqrt(2))) for bound in (low, high))
            # In fp32 a wide bound's share rounds to 1, whose inverse is infinite.
            shares = weight.uniform_(first, last, generator=generator).clamp_(-1 + 2**-24, 1 - 2**-24)
            shares.erfinv_().mul_(std * math.sqrt(2)).add_(mean).clamp_(low, high)
        case _:
            weight.fill_(1 if plain.name == "ones" else plain.val or 0)
