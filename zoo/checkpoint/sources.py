"""From what the user typed after `checkpoint=` to an open checkpoint."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from zoo.checkpoint.family import Architecture
from zoo.checkpoint.hub import fetch
from zoo.checkpoint.lazy import Checkpoint
from zoo.checkpoint.mx8 import decompress
from zoo.config.format import Format
from zoo.config.model import ModelConfig
from zoo.errors import ZooError, listed
from zoo.registry import Registry

# The format that zoo saves in.
NATIVE_FORMAT = "hf"
# Adapters on adapters.
_MAX_BASES = 8


@dataclass(frozen=True)
class Reading:
    """What a format may need beyond its own files."""

    registry: Registry
    # Chosen by the user: the file with the settings, and an adapter's base.
    config: Path | None = None
    base: str | None = None
    depth: int = 0
    # Every file or folder read so far.
    opened: list[Path] = field(default_factory=list)

    def open(self, source: str) -> Checkpoint:
        return self.read(*self.detect(source))

    def detect(self, source: str) -> tuple[Format, Path]:
        path = locate(source, self.registry, weights=True)
        entries = self.registry.entries(Format)
        if readers := [entry.record for entry in entries if entry.record.readable and entry.record.matches(path)]:
            best = max(reader.priority for reader in readers)
            name, *others = sorted({reader.name for reader in readers if reader.priority == best})
            if others:
                raise ZooError(f"{source} holds several checkpoints ({listed([name, *others])}). Give the file of one.")
            return self.registry.get(Format, name, "format"), path
        names = listed((entry.record.name for entry in entries if entry.record.readable), limit=20)
        inner = f" Did you mean {path / 'model'}?" if (path / "model").is_dir() else ""
        raise ZooError(f"{source} is not a checkpoint in a readable format: {names}.{inner}")

    def read(self, reader: Format, path: Path) -> Checkpoint:
        self.opened.append(path)
        return decompress(reader.read(path, self))

    def open_base(self, source: str) -> Checkpoint:
        if self.depth == _MAX_BASES:
            raise ZooError(f"The adapter's bases lead in a circle through {source}. Name a full model as its base.")
        return replace(self, base=None, depth=self.depth + 1).open(self.base or source)

    def architecture(self, config: Mapping[str, Any]) -> Architecture:
        return Architecture.of(config, self.registry)

    def recognize(self, config: Mapping[str, Any]) -> Architecture | None:
        """None if no installed family implements what this config.json describes."""
        try:
            return self.architecture(config)
        except ZooError:
            return None


def open_checkpoint(source: str, registry: Registry) -> Checkpoint:
    return Reading(registry).open(source)


def locate(source: str, registry: Registry, *, weights: bool) -> Path:
    """The local path of a file, a folder, a catalogue name or a hub id."""
    path = Path(source).expanduser()
    if source and path.exists():
        return path
    formats = registry.records(Format) if weights else []
    if any(model.name == source and model.pretrained for model in registry.records(ModelConfig)):
        return fetch(registry.get(ModelConfig, source, "model").pretrained or source, formats)
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", source) or ("/" in source and path.parent.is_dir()):
        raise ZooError(f"There is no file or folder {source!r}. Give a model's folder, or a hub id such as owner/name.")
    return fetch(source, formats)
