"""`data=files` and `data=synthetic`."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import Count, DataConfig, HeadConfig, ModelConfig, Register, Split, ZooError, hookimpl, record, suggest

if TYPE_CHECKING:
    from zoo.data import Table


@record
class Files(DataConfig):
    train: str | None = None
    eval: str | None = None
    input: str | None = None
    # None goes by the extension.
    format: str | None = None
    # For files without a byte-order mark.
    encoding: str = "utf-8"

    def check(self, split: Split) -> None:
        if getattr(self, split) is None:
            raise ZooError(f"data.{split} is not set. Give it a TSV, CSV, JSON Lines or text file.")
        for key in (split, "eval") if split == "train" else (split,):
            path = self._path(key)
            if path is not None and not path.is_file():
                folder = path if path.is_dir() else path.parent
                files = [str(other) for other in sorted(folder.glob("*")) if other.is_file()]
                remedy = suggest(str(path), files) if files else "Check the path."
                raise ZooError(f"data.{key}: there is no file {str(path)!r}. {remedy}")

    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        from zoo.data import format_of, read_tables

        path = self._path(split)
        if path is None:
            return iter(())
        usual = format_of(path)
        if split == "input" and usual == "text":
            usual = "lines"
        elif usual in (None, "text") or (usual == "tsv" and split != "input"):
            usual = head.file_format or usual
        return read_tables(path, self.format or usual, self.encoding, rows)

    def _path(self, split: str) -> Path | None:
        name = getattr(self, split)
        return None if name is None else Path(name).expanduser()


@record
class Synthetic(DataConfig):
    # The model's, if given at all.
    vocab_size: Count | None = None
    train_rows: Count = 1024
    eval_rows: Count = 64

    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        from zoo.data import Table
        from zoo_plugins.data.synthetic import counting_rows

        if self.vocab_size not in (None, model.vocab_size):
            raise ZooError(
                f"data.vocab_size={self.vocab_size} differs from the model's {model.vocab_size}. "
                "Leave it out, or set model.vocab_size."
            )
        count = self.train_rows if split == "train" else self.eval_rows
        made = counting_rows(split, count, self.max_length or model.context_length, model.vocab_size, head)
        return Table.stream("synthetic data", enumerate(made, 1), rows)


@hookimpl
def zoo_data_sources(register: Register[DataConfig]) -> None:
    register("files", Files(), "TSV, CSV, JSON, JSON Lines, CoNLL or plain text")
    register("synthetic", Synthetic(), "Generated token ids with a pattern to learn; needs no files and no network")
