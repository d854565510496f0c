"""The Hugging Face folder, which is also the format that zoo saves in."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import Count, Format, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint, Reading

# transformers would misread mx8 tensors, so they go where it does not look.
PLAIN, COMPRESSED = "model", "model.mx8"
SUFFIX = ".safetensors"


def weights_in(path: Path) -> Path | None:
    """The file with the weights, or the index of their shards."""
    if path.is_file():
        return path if path.name.endswith((".safetensors", ".safetensors.index.json")) else None
    names = [f"{stem}.safetensors{index}" for stem in (PLAIN, COMPRESSED) for index in ("", ".index.json")]
    return next((path / name for name in names if (path / name).is_file()), None)


@record
class HuggingFace(Format):
    priority = 1
    suffixes = (SUFFIX,)
    hub_files = tuple(f"{stem}{end}" for stem in (PLAIN, COMPRESSED) for end in (".safetensors*", "-*.safetensors"))

    # The most bytes in a file, unless one tensor has more.
    shard_size: Count | None = None

    def matches(self, path: Path) -> bool:
        return weights_in(path) is not None

    def read(self, path: Path, reading: Reading) -> Checkpoint:
        from zoo_plugins.formats.hf.folder import read

        return read(path, reading)

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        from zoo_plugins.formats.hf.folder import write_file, write_folder

        (write_file if path.suffix == SUFFIX else write_folder)(checkpoint, path, self.shard_size)


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("hf", HuggingFace(), "A folder with config.json and model.safetensors, whole or sharded")
