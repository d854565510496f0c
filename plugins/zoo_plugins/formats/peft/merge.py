"""A base's tensors with an adapter's merged in, each when it is read."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint, KeyTable, LazyTensor

_NAME = re.compile(
    r"base_model\.model\.(?P<module>.+?)\."
    r"(?:(?P<part>lora_[AB](?=\.weight$)|lora_embedding_[AB]$|token_adapter\.trainable_tokens_delta$).*"
    r"|(?P<wrapped>(?:token_adapter\.)?base_layer\.)?(?P<leaf>weight|bias))"
)
_FLOAT = np.dtype(np.float32)


def merge(base: Checkpoint, adapter: Checkpoint) -> Checkpoint:
    """A tied pair of which the adapter changes one side comes out untied, and the config says so."""
    settings, architecture = adapter.config, base.architecture
    keys = architecture.keys if architecture else KeyTable("", [])
    tensors = keys.canonical(base.tensors)
    ties = {second: first for second, first in architecture.ties.items() if first in tensors} if architecture else {}
    tensors |= {second: tensors[first] for second, first in ties.items()}

    # By the name that the adapter has for the base's tensor.
    parts: dict[str, dict[str, LazyTensor]] = defaultdict(dict)
    for name, tensor in adapter.tensors.items():
        found = _NAME.fullmatch(name)
        if not found or ".lora_" in f".{found['module']}":
            raise ZooError(f"The adapter's {name} is not part of plain LoRA. Merge it with PEFT.")
        saved = not found["wrapped"] and _is_saved(found["module"], settings)
        parts[f"{found['module']}.{found['leaf'] or 'weight'}"][found["part"] or ("own" if saved else "base")] = tensor
    names = keys.canonical_names(parts)

    def target(name: str) -> LazyTensor:
        if names[name] not in tensors:
            raise ZooError(f"The adapter changes {name}, which its base lacks. Check base_model_name_or_path.")
        return tensors[names[name]]

    def share(name: str, tensor: LazyTensor) -> None:
        first = ties.get(names[name], names[name])
        tensors.update(dict.fromkeys([first, *(second for second in ties if ties[second] == first)], tensor))

    for name, part in parts.items():
        if "base" in part:
            share(name, part.pop("base"))
    for name, part in parts.items():
        if rows := part.pop("token_adapter.trainable_tokens_delta", None):
            share(name, _with_rows(target(name), rows, _token_ids(name, settings), name))
    for name, part in parts.items():
        if "own" in part:
            tensors[names[name]] = part.pop("own")
        if part:
            transposed = keys.is_transposed(names[name]) if architecture else None
            tensors[names[name]] = _with_product(target(name), part, name, settings, transposed)

    if architecture is None:
        _refuse_unseen_tie(base, tensors)
    if all(tensors[second].equals(tensors[first]) for second, first in ties.items()):
        return replace(base, tensors={name: tensor for name, tensor in tensors.items() if name not in ties})
    return replace(base, config={**base.config, "tie_word_embeddings": False}, tensors=tensors)


def _is_saved(module: str, settings: Mapping[str, Any]) -> bool:
    """Whether the adapter has its own copy of the module, which no tie reaches."""
    return any(f"{name}." in f"{module}." for name in settings.get("modules_to_save") or ())


def _refuse_unseen_tie(base: Checkpoint, merged: Mapping[str, LazyTensor]) -> None:
    for name, tensor in base.tensors.items():
        is_table = len(tensor.shape) == 2 and tensor.shape[0] == base.config.get("vocab_size")
        if is_table and merged[name] is not tensor and base.config.get("tie_word_embeddings", True):
            raise ZooError(
                f"The adapter changes {name}, and zoo does not know what this family ties to it. Merge it with PEFT."
            )


def _token_ids(name: str, settings: Mapping[str, Any]) -> list[int]:
    ids = settings["trainable_token_indices"]
    return next(ids[key] for key in ids if name.endswith(f"{key}.weight")) if isinstance(ids, dict) else ids


def _with_rows(table: LazyTensor, rows: LazyTensor, ids: list[int], name: str) -> LazyTensor:
    """The rows replace the table's, in spite of PEFT's name for them. Added tokens lengthen the table."""
    count = table.shape[0] + len({index for index in ids if index >= table.shape[0]})
    if rows.shape != (len(ids), *table.shape[1:]) or not all(0 <= index < count for index in ids):
        raise ZooError(f"The adapter's trainable tokens do not fit {name}. Check base_model_name_or_path.")

    def read() -> np.ndarray:
        result = np.empty((count, *table.shape[1:]), table.dtype)
        result[: table.shape[0]] = table.read()
        result[ids] = rows.read()
        return result

    return LazyTensor((count, *table.shape[1:]), table.dtype, read)


def _with_product(
    weight: LazyTensor, part: Mapping[str, LazyTensor], name: str, settings: Mapping[str, Any], transposed: bool | None
) -> LazyTensor:
    """W + scale B A. The sum is float32 whatever the base's type, since 16 bits would round a small update away."""
    kind = "lora_embedding" if "lora_embedding_A" in part else "lora"
    if part.keys() != {f"{kind}_A", f"{kind}_B"}:
        raise ZooError(f"The adapter has only {', '.join(part)} for {name}. Fetch it again.")
    a, b, module = part[f"{kind}_A"], part[f"{kind}_B"], name.removesuffix(".weight")
    if transposed is None:  # A family that zoo does not know.
        square = b.shape[0] == a.shape[1]
        transposed = bool(settings.get("fan_in_fan_out")) if square else weight.shape[0] == a.shape[1]
    left, right = (a.transposed(), b.transposed()) if transposed or kind == "lora_embedding" else (b, a)

    def setting(key: str, patterns: str) -> float:
        chosen = (settings.get(patterns) or {}).items()
        return next((value for end, value in chosen if re.match(rf"(.*\.)?({end})$", module)), settings.get(key, 8))

    rank, alpha = setting("r", "rank_pattern"), setting("lora_alpha", "alpha_pattern")
    if (left.shape, right.shape) != ((weight.shape[0], rank), (rank, weight.shape[1])) or not weight.is_float:
        raise ZooError(
            f"The adapter's matrices for {name}, {list(b.shape)} and {list(a.shape)}, do not fit the rank {rank} and "
            f"the base's {weight.dtype.name} {list(weight.shape)}. Check r and base_model_name_or_path."
        )
    scale = np.float32(alpha / (rank**0.5 if settings.get("use_rslora") else rank))

    def rows(start: int, stop: int) -> np.ndarray:
        first, second = _factors(left, right)
        result = first[start:stop] @ second
        result *= scale
        result += weight.slice(start, stop).astype(np.float32, copy=False)
        return result

    return LazyTensor(weight.shape, _FLOAT, lambda: rows(0, weight.shape[0]), rows if weight.rows else None)


@lru_cache(maxsize=8)
def _factors(left: LazyTensor, right: LazyTensor) -> tuple[np.ndarray, np.ndarray]:
    return left.read().astype(np.float32), right.read().astype(np.float32)
