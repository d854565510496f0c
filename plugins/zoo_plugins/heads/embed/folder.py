"""The files in which sentence-transformers keeps its pooling and normalisation."""

import json
from collections.abc import Mapping
from typing import Any

from zoo.api import ZooError, listed
from zoo.checkpoint import parse_json, parsing
from zoo_plugins.heads.embed import Embed

_MODULES, _POOLING, _TOKENS = "modules.json", "1_Pooling/config.json", "sentence_bert_config.json"
_LAYERS = ["Transformer", "Pooling", "Normalize"]
# Our name -> its flag in older folders, and its `pooling_mode` in newer ones.
_MODES = {
    "first": ("pooling_mode_cls_token", "cls"),
    "last": ("pooling_mode_lasttoken", "lasttoken"),
    "mean": ("pooling_mode_mean_tokens", "mean"),
    "mean_sqrt": ("pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens"),
    "max": ("pooling_mode_max_tokens", "max"),
}


def read_settings(files: Mapping[str, str]) -> dict[str, Any] | None:
    if _MODULES not in files:
        return None
    with parsing(_MODULES):
        layers = [module["type"].rpartition(".")[2] for module in json.loads(files[_MODULES])]
    if layers not in (_LAYERS, _LAYERS[:2]) or _POOLING not in files:
        raise ZooError(
            f"The sentence-transformers modules {listed(layers)} are not implemented, only {listed(_LAYERS)}."
        )
    pooling = parse_json(files[_POOLING], _POOLING)
    asked = [key for key, value in pooling.items() if key.startswith("pooling_mode_") and value] or [
        str(pooling.get("pooling_mode"))
    ]
    modes = [mode for mode, names in _MODES.items() if asked[0] in names]
    if len(asked) > 1 or not modes:
        raise ZooError(f"Pooling by {listed(asked)} is not implemented. Use a model with one of {listed(_MODES)}.")
    tokens = parse_json(files.get(_TOKENS, "{}"), _TOKENS)
    return {
        "pooling": modes[0],
        "normalize": layers == _LAYERS,
        "lower_case": bool(tokens.get("do_lower_case")),
        "max_tokens": tokens.get("max_seq_length"),
    }


def files_for(config: Embed, size: int, max_length: int) -> dict[str, str]:
    modules = [
        {
            "idx": index,
            "name": str(index),
            "path": f"{index}_{name}" if index else "",
            "type": f"sentence_transformers.models.{name}",
        }
        for index, name in enumerate(_LAYERS if config.normalize else _LAYERS[:2])
    ]
    contents = {
        _MODULES: modules,
        _POOLING: {
            "word_embedding_dimension": size,
            **{flag: mode == config.pooling for mode, (flag, _) in _MODES.items()},
        },
        _TOKENS: {"max_seq_length": max_length, "do_lower_case": bool(config.lower_case)},
    }
    return {name: json.dumps(content, indent=2) + "\n" for name, content in contents.items()}
