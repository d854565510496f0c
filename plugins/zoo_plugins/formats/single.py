"""The record of a format whose weights are one file. Like an entry module, this imports nothing heavy."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from zoo.api import Format, ZooError, listed, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint, Reading


@record
class FileFormat(Format):
    """A destination with the format's suffix is one file, which carries the config and the tokenizer inside.

    Any other is a folder, with those beside the file. The format's package has two modules: `reader`, with
    `read(file, reading)`, and `writer`, with `write(checkpoint, file, options, bundle)`.
    """

    # The file's names in a folder. The first is the one to write.
    file_names: ClassVar[tuple[str, ...]]
    # Other files in a folder that the reader uses.
    side_files: ClassVar[tuple[str, ...]] = ()
    extra: ClassVar[str | None] = None

    def matches(self, path: Path) -> bool:
        return bool(self._candidates(path))

    def read(self, path: Path, reading: Reading) -> Checkpoint:
        from zoo.checkpoint import inside, parsing
        from zoo_plugins.formats.common import strays

        file, *others = self._candidates(path)
        if others:
            raise ZooError(f"{path} holds {listed(item.name for item in (file, *others))}. Give the path of one.")
        reader = self._module("reader")
        with parsing(file):
            checkpoint: Checkpoint = reader.read(inside(path, file.name) if path.is_dir() else file, reading)
        return replace(checkpoint, left_behind=[*checkpoint.left_behind, *strays(path, file, *self.side_files)])

    def write(self, checkpoint: Checkpoint, path: Path) -> None:
        from zoo_plugins.formats.common import bundle, write_beside

        if path.suffix in self.suffixes:
            self._module("writer").write(checkpoint, path, self, bundle(checkpoint))
        else:
            write_beside(checkpoint, path)
            self._module("writer").write(checkpoint, path / self.file_names[0], self, None)

    def owns(self, name: str) -> bool:
        return name.removesuffix("_data") in (*self.file_names, *self.side_files) or super().owns(name)

    def _candidates(self, path: Path) -> list[Path]:
        if not path.is_dir():
            return [path] if path.suffix in self.suffixes or path.name in self.file_names else []
        usual = [path / name for name in self.file_names if (path / name).is_file()]
        return usual[:1] or sorted(file for file in path.iterdir() if file.suffix in self.suffixes and file.is_file())

    def _module(self, name: str) -> ModuleType:
        try:
            return import_module(f"{type(self).__module__}.{name}")
        except ModuleNotFoundError as error:
            package = f"zoo-registry[{self.extra}]" if self.extra else "zoo-registry"
            raise ZooError(f"The {self.name} format needs {error.name}. Run: pip install '{package}'") from None
