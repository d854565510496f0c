"""An adapter's folder, and the model that it and its base make."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.api import ZooError, listed
from zoo.checkpoint import (
    Architecture,
    Checkpoint,
    Reading,
    inside,
    match_tensors,
    parse_json,
    parsing,
    read_companions,
    read_json,
    read_tensors,
    read_text,
)
from zoo_plugins.formats.common import unwrapped
from zoo_plugins.formats.peft import MERGED_CONFIG, OLD_WEIGHTS, SETTINGS, WEIGHTS
from zoo_plugins.formats.peft.base import open_base
from zoo_plugins.formats.peft.merge import merge
from zoo_plugins.formats.torch.reader import read_file

# Settings that merging follows, or that only say how the adapter was made. Any other must be off.
_KNOWN = {"peft_type", "peft_version", "task_type", "auto_mapping", "base_model_name_or_path", "inference_mode"}
_KNOWN |= {"r", "lora_alpha", "rank_pattern", "alpha_pattern", "use_rslora", "fan_in_fan_out", "lora_dropout", "bias"}
_KNOWN |= {"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save"}
_KNOWN |= {"trainable_token_indices", "ensure_weight_tying", "init_lora_weights", "eva_config", "runtime_config"}
_KNOWN |= {"megatron_core", "qalora_group_size"}
# Other initialisations change the base, and the adapter alone does not say how.
_CHOICES: dict[str, list[object]] = {
    "peft_type": ["LORA"],
    "init_lora_weights": [None, True, False, "gaussian", "eva", "orthogonal"],
    "revision": [None, "main"],
}
_OUTPUTS = {
    "CAUSAL_LM": "next_token",
    "SEQ_CLS": "sequence",
    "TOKEN_CLS": "token",
    "QUESTION_ANS": "span",
    "FEATURE_EXTRACTION": "hidden",
}
_TOKENIZERS = {"tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model"}


def read(folder: Path, reading: Reading) -> Checkpoint:
    settings, files = read_json(inside(folder, SETTINGS)), read_companions(folder)
    refused = [key for key, value in settings.items() if value and key not in _KNOWN | _CHOICES.keys()]
    if refused := [key for key, choices in _CHOICES.items() if settings.get(key) not in choices] or refused:
        features = listed(f"{key}={settings.get(key)!r}" for key in refused)
        raise ZooError(f"{folder / SETTINGS} sets {features}, and zoo merges only plain LoRA. Merge it with PEFT.")
    if (folder / MERGED_CONFIG).is_file():
        files[MERGED_CONFIG] = read_text(inside(folder, MERGED_CONFIG))
    if (folder / OLD_WEIGHTS).is_file() and not (folder / WEIGHTS).is_file():
        tensors = read_file(inside(folder, OLD_WEIGHTS)).tensors
    else:
        tensors = unwrapped(read_tensors(inside(folder, WEIGHTS)))
    adapter = Checkpoint(settings, tensors, files)

    name, base = open_base(folder, str(settings.get("base_model_name_or_path") or ""), reading)
    with parsing(folder):
        merged = _merged(base, adapter, reading)
    return replace(merged, adapter=replace(adapter, config=settings | {"base_model_name_or_path": name}))


def _merged(base: Checkpoint, adapter: Checkpoint, reading: Reading) -> Checkpoint:
    own = dict(adapter.files)
    changes = parse_json(own.pop(MERGED_CONFIG, "{}"), MERGED_CONFIG)
    before = reading.recognize(base.config)
    config = {**base.config, **(_declared(adapter, before) if before else {}), **changes}
    after = reading.recognize(config)
    new_head = bool(before and after and before.output.kind != after.output.kind)

    merged = merge(replace(base, config=config, architecture=after), adapter)
    if after:
        merged = _sized(merged, after, reading, new_head)
    inherited = {
        name: text
        for name, text in base.files.items()
        if (name == "generation_config.json" or not own.keys() & _TOKENIZERS) and not (new_head and name == "zoo.json")
    }
    return replace(merged, files=inherited | own, architecture=None)


def _declared(adapter: Checkpoint, base: Architecture) -> dict[str, Any]:
    """The class that the adapter was trained on."""
    classes = base.model.architectures
    name = classes.get(_OUTPUTS.get(adapter.config.get("task_type", ""), ""))
    name = name or (adapter.config.get("auto_mapping") or {}).get("base_model_class")
    return {"architectures": [name]} if name in classes.values() else {}


def _sized(merged: Checkpoint, architecture: Architecture, reading: Reading, new_head: bool) -> Checkpoint:
    """With the vocabulary and the labels that the adapter brought, and without a head that it replaced."""
    config, keys = dict(merged.config), architecture.keys
    stored = {key.module: merged.tensors.get(f"{key.modules[0]}.weight") for key in keys.keys}
    if words := stored.get("embeddings.words"):
        config[architecture.model.stored_as["vocab_size"]] = words.shape[0]
    if not new_head and architecture.output.kind not in ("sequence", "token"):
        return replace(merged, config=config)

    import torch

    def shapes(of: Architecture) -> dict[str, tuple[int, ...]]:
        with torch.device("meta"):
            return {name: tuple(value.shape) for name, value in of.model.build(of.output).named_parameters()}

    # The layers whose size follows the number of labels tell that number.
    one, two = (shapes(replace(architecture, output=replace(architecture.output, size=size))) for size in (1, 2))
    for name in (keys.find(parameter)[1][0] for parameter in one if one[parameter] != two[parameter]):
        if name in merged.tensors and (count := merged.tensors[name].shape[0]) != architecture.output.size:
            config["id2label"] = {str(index): f"LABEL_{index}" for index in range(count)}
            config["label2id"] = {label: int(index) for index, label in config["id2label"].items()}
    final = reading.recognize(config)
    if final is None:
        return replace(merged, config=config)
    unused = match_tensors(final.keys, merged.tensors, shapes(final), same_head=True).left_behind
    if final.output.kind == "hidden":  # A pooler counts as part of a bare backbone.
        unused = [name for name in unused if not name.startswith(keys.prefix)]
    tensors = {name: tensor for name, tensor in merged.tensors.items() if name not in unused}
    notes = [f"the base's own head: {listed(unused, limit=3)}"] if unused else []
    return replace(merged, config=config, tensors=tensors, left_behind=[*merged.left_behind, *notes])
