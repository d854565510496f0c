"""JSON Lines, a JSON array of rows, and SQuAD's nesting."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError

_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)


def json_lines_rows(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file, 1):
        if line.strip():
            row = _parse(line.rstrip(), file, number)
            if not isinstance(row, dict):
                raise ZooError(f"{file}, line {number}: not a JSON object. Put one object on each line.")
            yield number, row


def json_rows(file: TextFile) -> Iterator[Row]:
    """Rows of a single JSON value are numbered from 1, in place of a line."""
    lines = list(islice(filter(None, map(str.strip, file)), 2))
    if not lines or (len(lines) == 2 and all(line.startswith("{") for line in lines)):
        return json_lines_rows(file)
    value = _parse(file.read(), file, 1)
    rows = value.get("data", [value]) if isinstance(value, dict) else value
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ZooError(f"{file} is not a list of JSON objects. Give one object for each row.")
    if rows and "paragraphs" in rows[0]:
        try:
            rows = [
                {"context": part["context"], **qa} for row in rows for part in row["paragraphs"] for qa in part["qas"]
            ]
        except (KeyError, TypeError) as error:
            raise ZooError(
                f"{file} is not laid out as SQuAD is ({error}). Each paragraph needs `context` and `qas`."
            ) from None
    return enumerate(rows, 1)


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        # Numbers keep their spelling, as they do in a CSV file.
        value = json.loads(text, parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        line, problem = line + error.lineno - 1, error.msg
    except UnicodeError:
        problem = "half of a Unicode surrogate pair"
    except RecursionError:
        problem = "nested too deeply"
    else:
        return value
    raise ZooError(f"{file}, line {line}: not valid JSON ({problem}). Correct or remove it.")
