"""`data=files` and `data=synthetic`."""

from __future__ import annotations

from collections.abc import Iterator
from hashlib import file_digest
from pathlib import Path
from typing import TYPE_CHECKING

from zoo.api import Count, DataConfig, HeadConfig, ModelConfig, Register, Split, ZooError, hookimpl, record
from zoo_plugins.data.paths import files_at

if TYPE_CHECKING:
    from zoo.data import DataFile, Table


@record
class Files(DataConfig):
    # What to train on: a file, a folder or a pattern.
    train: str | None = None
    # What to evaluate on.
    eval: str | None = None
    # What to predict for.
    input: str | None = None
    # The files' format. None goes by the extension.
    format: str | None = None
    # The encoding of files without a byte-order mark.
    encoding: str = "utf-8"
    # The sheet to read, in workbooks with several.
    sheet: str | None = None

    def check(self, split: Split) -> None:
        if getattr(self, split) is None:
            raise ZooError(f"data.{split} is not set. Give it a table or a text file, or a folder of them.")
        for key in (split, "eval") if split == "train" else (split,):
            self._paths(key)

    def identity(self, split: Split, head: HeadConfig) -> object:
        def digest(path: Path) -> str:
            with path.open("rb") as file:
                return file_digest(file, "sha256").hexdigest()

        files = self._files(split, head)
        return [[digest(file.path), file.format, file.encoding, file.sheet] for file in files] or None

    def read(self, split: Split, model: ModelConfig, head: HeadConfig, rows: int | None = None) -> Iterator[Table]:
        from zoo.data import read_tables

        files = self._files(split, head)
        return read_tables(getattr(self, split), files, rows) if files else iter(())

    def _files(self, split: Split, head: HeadConfig) -> list[DataFile]:
        from zoo.data import DataFile, format_of

        files = []
        for path in self._paths(split):
            usual = format_of(path)
            if split == "input" and usual == "text":
                usual = "lines"
            elif usual in (None, "text") or (usual == "tsv" and split != "input"):
                usual = head.file_format or usual
            files.append(DataFile(path, self.format or usual, self.encoding, self.sheet))
        return files

    def _paths(self, split: str) -> list[Path]:
        name = getattr(self, split)
        if name == "":
            raise ZooError(f"data.{split} is empty. Give it a path, or null for none.")
        return [] if name is None else files_at(name, split)


@record
class Synthetic(DataConfig):
    # It must be the model's, if given at all.
    vocab_size: Count | None = None
    # Rows to train on.
    train_rows: Count = 1024
    # Rows to evaluate on or predict for.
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
    register("files", Files(), "CSV, TSV, JSON, JSON Lines, Parquet, xlsx, CoNLL or plain text")
    register("synthetic", Synthetic(), "Generated token ids with a pattern to learn; needs no files and no network")
