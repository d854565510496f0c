"""The Hugging Face folder, which is also the format that zoo saves in."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import Format, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint

WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"


@record
class HuggingFace(Format):
    def matches(self, path: Path) -> bool:
        return (path / "config.json").is_file() and ((path / WEIGHTS).is_file() or (path / INDEX).is_file())

    def read(self, path: Path) -> Checkpoint:
        from zoo_plugins.formats.hf.folder import read

        return read(path)

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        from zoo_plugins.formats.hf.folder import write

        write(checkpoint, path)


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("hf", HuggingFace(), "A folder with config.json and model.safetensors, whole or sharded")
