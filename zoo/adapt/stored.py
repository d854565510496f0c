"""An adaptation as the content of an adapter's folder. As a model is stored for transformers, this is for PEFT."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.adapt.lora import SCORES, Adaptation, change_name, factor_names
from zoo.checkpoint import Checkpoint, LazyTensor, json_text

ADAPTER_FORMAT = "peft"
_TASKS = {
    "next_token": "CAUSAL_LM",
    "sequence": "SEQ_CLS",
    "token": "TOKEN_CLS",
    "span": "QUESTION_ANS",
    "hidden": "FEATURE_EXTRACTION",
}


def base_of(adaptation: Adaptation, stored: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
    """All that is `stored` but the low-rank factors, with the added tokens' rows as trained."""
    adapters = set(adaptation.keys.adapters.values())
    tensors = {name: tensor for name, tensor in stored.items() if name not in adapters}
    for table in adaptation.tables:
        if change_name(table) in stored:
            name = f"{table.stored}.weight"
            tensors[name] = _with_change(stored[name], list(adaptation.added), stored[change_name(table)].read())
    return tensors


def _with_change(table: LazyTensor, ids: list[int], change: np.ndarray) -> LazyTensor:
    def read() -> np.ndarray:
        values = table.read()
        values[ids] += change
        return values

    return LazyTensor(table.shape, table.dtype, read)


def adapter_of(
    adaptation: Adaptation, stored: Mapping[str, LazyTensor], base: Checkpoint, kind: str, source: str, folder: Path
) -> Checkpoint:
    """`base` has what `base_of` gives, and is found at `source`. `kind` is the output's, and `folder` the adapter's."""
    settings, tensors = _content(adaptation, stored, base.tensors, kind)
    settings["base_model_name_or_path"] = source
    settings["auto_mapping"] = {"base_model_class": base.config["architectures"][0], "parent_library": "transformers"}
    files = {**base.files, "merged_config.json": json_text(base.config)}
    if Path(source).anchor == folder.anchor:
        # Other programs read a relative path from the current folder, so the settings cannot hold one.
        relative = Path(os.path.relpath(source, folder)).as_posix()
        files["base_location.json"] = json_text({"recorded": source, "relative": relative})
    return Checkpoint(settings, tensors, files)


def _content(
    adaptation: Adaptation, stored: Mapping[str, LazyTensor], base: Mapping[str, LazyTensor], kind: str
) -> tuple[dict[str, Any], dict[str, LazyTensor]]:
    prefix, records = adaptation.keys.prefix, adaptation.records

    def named(name: str) -> str:
        return name.removeprefix(prefix) if kind == "hidden" else name

    tensors: dict[str, LazyTensor] = {}
    for target in records:
        a, b = factor_names(target)
        tensors |= {a: stored[a], b: target.order.store(stored[b])[0]}
    tensors |= {name: tensor for name, tensor in base.items() if name.rpartition(".")[0] in adaptation.modules}
    # A layer that the reader wraps keeps its own tensors one level down.
    wrappers = {target.stored: "base_layer." for target in records}
    loose, tokens = list(adaptation.biases), {}
    tables = [table.stored for table in adaptation.tables if change_name(table) in stored]
    if any(table in records for table in adaptation.tables):  # It cannot wrap a table twice.
        loose += (f"{table}.weight" for table in tables)
    else:
        wrappers |= {table.stored: "token_adapter.base_layer." for table in adaptation.tables}
        for table in tables:
            tokens[named(table)] = ids = list(adaptation.added)
            tensors[f"{table}.token_adapter.trainable_tokens_delta"] = LazyTensor.of(
                base[f"{table}.weight"].read()[ids]
            )
    for module, _, leaf in (name.rpartition(".") for name in loose):
        tensors[f"{module}.{wrappers.get(module, '')}{leaf}"] = base[f"{module}.{leaf}"]

    # The reader saves a task's own layers under their outermost name, and cannot save a part of one again.
    modules = (m.partition(".")[0] if kind in SCORES and not m.startswith(prefix) else m for m in adaptation.modules)
    first = next(iter(records.values()))
    alphas = {target: record.alpha or record.r for target, record in records.items()}
    alpha = first.alpha or first.r
    settings = {
        "peft_type": "LORA",
        "task_type": _TASKS.get(kind),
        "inference_mode": True,
        "r": first.r,
        "lora_alpha": alpha,
        "lora_dropout": first.dropout,
        "rank_pattern": {re.escape(named(t.stored)): record.r for t, record in records.items() if record.r != first.r},
        "alpha_pattern": {re.escape(named(t.stored)): own for t, own in alphas.items() if own != alpha},
        "fan_in_fan_out": any(target.transposed for target in records),
        "target_modules": [named(target.stored) for target in records],
        "modules_to_save": list(dict.fromkeys(map(named, modules))) or None,
        "trainable_token_indices": tokens or None,
    }
    return settings, {f"base_model.model.{named(name)}": tensor for name, tensor in tensors.items()}
