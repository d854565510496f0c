"""Data files by format."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from zoo.data.binary_rows import parquet_rows, xlsx_rows
from zoo.data.columns import folded
from zoo.data.conll import conll_rows
from zoo.data.delimited import delimited_rows
from zoo.data.json_rows import json_lines_rows, json_rows
from zoo.data.table import Row, Table
from zoo.data.text import TextFile
from zoo.errors import ZooError, listed, suggest


@dataclass(frozen=True)
class DataFile:
    path: Path
    format: str | None
    encoding: str = "utf-8"
    sheet: str | None = None

    @property
    def text(self) -> TextFile:
        return TextFile(self.path, self.encoding)


def _line_rows(file: TextFile) -> Iterator[Row]:
    return ((f"{file}, line {n}", {"text": line.removesuffix("\n")}) for n, line in enumerate(file, 1) if line.strip())


_READERS: dict[str, Callable[[DataFile], Iterator[Row]]] = {
    "tsv": lambda file: delimited_rows(file.text, usual="\t"),
    "csv": lambda file: delimited_rows(file.text, usual=","),
    "jsonl": lambda file: json_lines_rows(file.text),
    "json": lambda file: json_rows(file.text),
    "parquet": lambda file: parquet_rows(file.path),
    "xlsx": lambda file: xlsx_rows(file.path, file.sheet),
    "conll": lambda file: conll_rows(file.text),
    "lines": lambda file: _line_rows(file.text),
}
# The format `text` is the whole file as one document.
_FORMATS = [*_READERS, "text"]
_EXTENSIONS = {name: name for name in _FORMATS} | dict.fromkeys(["txt", "raw", "md"], "text")
_EXTENSIONS |= {"ndjson": "jsonl", "pq": "parquet", "xlsm": "xlsx"}


def format_of(path: Path) -> str | None:
    return _EXTENSIONS.get(Path(path.name.lower().removesuffix(".gz")).suffix.removeprefix("."))


def read_tables(source: str, files: Sequence[DataFile], rows: int | None = None) -> Iterator[Table]:
    """The files end to end as one table, or as a stream of tables of at most `rows`."""
    for file in files:
        if file.format is None:
            raise ZooError(
                f"Cannot tell the format of {file.path} from its extension. "
                f"Set data.format to one of {listed(_FORMATS, limit=20)}."
            )
        if file.format not in _FORMATS:
            raise ZooError(f"Unknown data.format {file.format!r}. {suggest(file.format, _FORMATS)}")
    if not (plain := [file for file in files if file.format == "text"]):
        return Table.stream(source, _joined(files), rows)
    if len(plain) < len(files):
        raise ZooError(f"{source} holds both tables and plain text ({plain[0].path}). Give a pattern, such as *.csv.")
    if not any(chunk.strip() for file in files for chunk in file.text.chunks()):
        raise ZooError(f"{source} is empty. Give some data.")
    return iter([Table(source, {"text": [file.text for file in files]}, [str(file.path) for file in files], True)])


def _joined(files: Sequence[DataFile]) -> Iterator[Row]:
    """A column that a later file spells in another way goes by its earlier name."""
    earlier: dict[str, str] = {}
    for file in files:
        names: dict[str, str] = {}
        renames = False
        for place, cells in _READERS[str(file.format)](file):
            if not cells.keys() <= names.keys():
                for name in cells:
                    usual = earlier.get(folded(name), name)
                    names.setdefault(name, name if usual in cells else usual)
                renames = any(name != usual for name, usual in names.items())
            yield place, {names[name]: cell for name, cell in cells.items()} if renames else cells
        earlier = {folded(name): name for name in names.values()} | earlier
