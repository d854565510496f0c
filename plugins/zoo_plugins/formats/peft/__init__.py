"""LoRA adapters as PEFT stores them. Reading one gives its base with the adapter merged in."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import Format, Register, ZooError, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint, Reading

SETTINGS, WEIGHTS, OLD_WEIGHTS = "adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"
# An optional companion: the keys in which the merged model's config.json differs from the base's, such as id2label.
# Under the name config.json it would make transformers take the folder for a full model.
MERGED_CONFIG = "merged_config.json"


@record
class Peft(Format):
    priority = 1
    hub_files = (SETTINGS, WEIGHTS, OLD_WEIGHTS, MERGED_CONFIG)

    def matches(self, path: Path) -> bool:
        return (path / SETTINGS).is_file()

    def read(self, path: Path, reading: Reading) -> Checkpoint:
        from zoo_plugins.formats.peft.folder import read

        return read(path, reading)

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        """The checkpoint's config is the content of adapter_config.json, and its tensors have PEFT's names."""
        from zoo.checkpoint import json_text, write_files, write_tensors

        write_files({**checkpoint.files, SETTINGS: json_text(checkpoint.config)}, path)
        write_tensors(checkpoint.tensors, path / WEIGHTS)

    def select(self, checkpoint: Checkpoint) -> Checkpoint:
        if checkpoint.adapter is None:
            raise ZooError("The source is a full model, and peft holds only adapters. Train one with lora.r=8.")
        return checkpoint.adapter


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("peft", Peft(), "A folder with a LoRA adapter, read as its base with the adapter merged in")
