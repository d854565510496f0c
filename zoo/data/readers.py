"""Data files by format."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from zoo.data.conll import conll_rows
from zoo.data.delimited import delimited_rows
from zoo.data.json_rows import json_lines_rows, json_rows
from zoo.data.table import Row, Table
from zoo.data.text import TextFile
from zoo.errors import ZooError, listed, suggest


def _line_rows(file: TextFile) -> Iterator[Row]:
    return ((number, {"text": line.removesuffix("\n")}) for number, line in enumerate(file, 1) if line.strip())


_READERS: dict[str, Callable[[TextFile], Iterator[Row]]] = {
    "tsv": partial(delimited_rows, usual="\t"),
    "csv": partial(delimited_rows, usual=","),
    "jsonl": json_lines_rows,
    "json": json_rows,
    "conll": conll_rows,
    "lines": _line_rows,
}
# The format `text` is the whole file as one document.
_FORMATS = [*_READERS, "text"]
_EXTENSIONS = {name: name for name in _FORMATS} | {"ndjson": "jsonl", "txt": "text", "raw": "text", "md": "text"}


def format_of(path: Path) -> str | None:
    return _EXTENSIONS.get(path.suffix.lower().removeprefix("."))


def read_tables(
    path: Path, file_format: str | None, encoding: str = "utf-8", rows: int | None = None
) -> Iterator[Table]:
    """The file as one table, or as a stream of tables with that many `rows`."""
    file = TextFile(path, encoding)
    if file_format is None:
        raise ZooError(
            f"Cannot tell the format of {path} from its extension. Set data.format to one of {listed(_FORMATS)}."
        )
    if file_format not in _FORMATS:
        raise ZooError(f"Unknown data.format {file_format!r}. {suggest(file_format, _FORMATS)}")
    if file_format != "text":
        return Table.stream(str(path), _READERS[file_format](file), rows)
    if not (text := file.read()).strip():
        raise ZooError(f"{path} is empty. Give some data.")
    return iter([Table(str(path), {"text": [text]}, [1], plain=True)])
