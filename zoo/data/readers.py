"""Data files by extension."""

import io
import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import webencodings

from zoo.data.delimited import parse_delimited
from zoo.data.table import Table
from zoo.errors import ZooError, listed


def read_table(path: Path, encoding: str = "utf-8") -> Table:
    """A byte-order mark overrules `encoding`."""
    parse = _PARSERS.get(path.suffix.lower())
    if parse is None:
        raise ZooError(f"Cannot tell the format of {path}. Give it one of the extensions {listed(_PARSERS, limit=20)}.")
    try:
        text, _ = webencodings.decode(path.read_bytes(), encoding, errors="strict")
    except LookupError:
        raise ZooError(f"data.encoding={encoding} is not a known encoding. Try utf-8 or windows-1252.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ZooError(
            f"{path}, line {line}: not {encoding} text. Save the file as UTF-8, or name its encoding, "
            "such as data.encoding=windows-1252."
        ) from None
    if "\0" in text:
        raise ZooError(f"{path} holds NUL characters, so it is binary or UTF-16. Save it as UTF-8 text.")
    if not text.strip():
        raise ZooError(f"{path} is empty. Give a file with data.")
    table = parse(io.StringIO(text, newline=None).read(), str(path))
    if not table:
        raise ZooError(f"{path} has a header but no rows. Give a file with data.")
    return table


def _parse_plain(text: str, source: str) -> Table:
    return Table(source, {"text": [text]}, [1], plain=True)


def _parse_json_lines(text: str, source: str) -> Table:
    rows: list[dict[str, Any]] = []
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            # Numbers keep their spelling, as they do in a CSV file.
            row = json.loads(line, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
            if _SURROGATE.search(line):
                json.dumps(row, ensure_ascii=False).encode()
        except (ValueError, RecursionError) as error:
            problem = (
                "half of a Unicode surrogate pair" if isinstance(error, UnicodeError) else getattr(error, "msg", error)
            )
            raise ZooError(
                f"{source}, line {number}: not valid JSON ({problem}). Put one object on each line."
            ) from None
        if not isinstance(row, dict):
            raise ZooError(f"{source}, line {number}: not a JSON object. Put one object on each line.")
        rows.append(row)
        lines.append(number)
    names = {name: None for row in rows for name in row}
    return Table(source, {name: [row.get(name) for row in rows] for name in names}, lines)


_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
_PARSERS: dict[str, Callable[[str, str], Table]] = {
    ".tsv": partial(parse_delimited, usual="\t"),
    ".csv": partial(parse_delimited, usual=","),
    ".jsonl": _parse_json_lines,
    ".ndjson": _parse_json_lines,
    ".json": _parse_json_lines,
    ".txt": _parse_plain,
    ".raw": _parse_plain,
    ".md": _parse_plain,
}
