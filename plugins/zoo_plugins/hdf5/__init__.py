"""`data=hdf5`."""

from __future__ import annotations

from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import DataConfig, HeadConfig, ModelConfig, Register, Split, ZooError, hookimpl, record

if TYPE_CHECKING:
    from zoo.data import Table

# Beside the files, it may say in which order an example's rows come.
LAYOUT_FILE = "data_params.json"


@record
class Hdf5(DataConfig):
    # What to train on: a `.h5` file or a folder of them, or in a recipe a list of those.
    train: str | list[str] | None = None
    # What to evaluate on.
    eval: str | list[str] | None = None
    # What to predict for.
    input: str | list[str] | None = None

    def check(self, split: Split) -> None:
        if not (find_spec("h5py") and find_spec("hdf5plugin")):
            raise ZooError("data=hdf5 needs an extra. Run: pip install 'zoo-registry[cerebras]'")
        if not self._paths(split):
            raise ZooError(f"data.{split} is not set. Give it a .h5 file, or a folder of them.")
        if split == "train":
            self._paths("eval")

    def identity(self, split: Split, head: HeadConfig) -> object:
        """These files are too large to hash."""
        paths = self._paths(split)
        paths += [layout for path in paths if (layout := path.with_name(LAYOUT_FILE)).exists()]
        marks = [(str(path.resolve()), path.stat()) for path in paths]
        return [[name, status.st_size, status.st_mtime_ns, status.st_ctime_ns] for name, status in marks] or None

    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        from zoo.data import Table
        from zoo_plugins.hdf5.rows import token_rows

        if head.name != "lm":
            raise ZooError(
                f"data=hdf5 holds tokens and their successors, which head={head.name} cannot use. Set head=lm."
            )
        if not (paths := self._paths(split)):
            return iter(())
        made = token_rows(paths, self.max_length or model.context_length, model.vocab_size)
        return Table.stream(f"data.{split}", made, rows)

    def _paths(self, split: Split) -> list[Path]:
        names, paths = getattr(self, split) or [], []
        for name in [names] if isinstance(names, str) else names:
            path = Path(name).expanduser()
            found = [path] if path.is_file() else sorted(path.glob("[!.]*.h5"))
            if not found:
                raise ZooError(f"data.{split}: {name!r} is neither a file nor a folder with .h5 files. Check the path.")
            paths += found
        return paths


@hookimpl
def zoo_data_sources(register: Register[DataConfig]) -> None:
    register("hdf5", Hdf5(), "Token ids in the HDF5 files of Cerebras's GPT data processors")
