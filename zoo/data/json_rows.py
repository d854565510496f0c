"""JSON Lines, a JSON array of rows, and SQuAD's nesting."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from zoo.data import limits
from zoo.data.table import Row
from zoo.data.text import TextFile
from zoo.errors import ZooError, quoted

_SURROGATE = re.compile(r"\\ud[89a-f]", re.IGNORECASE)
# A whole object on the first line, and another on the next.
_JSON_LINES = re.compile(r"\s*+\{[^\n]*\}[ \t]*+\n\s*+\{")


def json_lines_rows(file: TextFile) -> Iterator[Row]:
    is_list = next(filter(None, map(str.lstrip, file.chunks())), "").startswith("[")
    return json_rows(file) if is_list else _lines(file)


def _lines(file: TextFile) -> Iterator[Row]:
    for number, line in enumerate(file, 1):
        # Files joined end to end repeat their byte-order mark.
        if line := line.removeprefix("\ufeff").strip():
            row = _parse(line, file, number)
            if not isinstance(row, dict):
                raise ZooError(f"{file}, line {number}: not a JSON object. Put one object on each line.")
            yield f"{file}, line {number}", row


def json_rows(file: TextFile) -> Iterator[Row]:
    chunks, size = [], 0
    for chunk in file.chunks():
        chunks.append(chunk)
        size += len(chunk)
        if size > limits.WHOLE_FILE:
            raise ZooError(f"{file} is over {limits.WHOLE_FILE:,} characters long. Save it as JSON Lines.")
        # Looked at whenever the text has doubled, since a first line can be long.
        if len(chunks).bit_count() == 1 and size < limits.ROW_CHARACTERS and _JSON_LINES.match("".join(chunks)):
            return _lines(file)
    text = "".join(chunks)
    if not text.strip() or _JSON_LINES.match(text):
        return _lines(file)
    value = _parse(text, file, 1)
    rows = value.get("data", [value]) if isinstance(value, dict) else value
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ZooError(f"{file} is not a list of JSON objects. Give one object for each row.")
    if not (rows and "paragraphs" in rows[0]):
        return ((f"{file}, object {number}", row) for number, row in enumerate(rows, 1))
    try:
        rows = [{"context": part["context"], **qa} for row in rows for part in row["paragraphs"] for qa in part["qas"]]
    except (KeyError, TypeError) as error:
        raise ZooError(
            f"{file} is not laid out as SQuAD is ({error}). Each paragraph needs `context` and `qas`."
        ) from None
    return ((f"{file}, question {quoted(row.get('id', number))}", row) for number, row in enumerate(rows, 1))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(cells := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return cells


# Numbers keep their spelling, as they do in a CSV file.
_decode = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda _: None, strict=False, object_pairs_hook=_object
).decode


def _parse(text: str, file: TextFile, line: int) -> Any:
    try:
        value = _decode(text)
        if text.count("[") + text.count("{") > limits.NESTING:
            _check_depth(value)
        if _SURROGATE.search(text):
            json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        line, problem = line + error.lineno - 1, error.msg
    except KeyError as error:
        problem = f"an object that starts here or below has the key {quoted(error.args[0])} twice"
    except UnicodeError:
        problem = "half of a Unicode surrogate pair"
    except RecursionError:
        problem = f"nested over {limits.NESTING} deep"
    else:
        return value
    raise ZooError(f"{file}, line {line}: not valid JSON ({problem}). Correct or remove it.")


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, list | dict) else []
    for _ in range(limits.NESTING):
        inner = (item for outer in level for item in (outer.values() if isinstance(outer, dict) else outer))
        if not (level := [item for item in inner if isinstance(item, (list, dict))]):
            return
    raise RecursionError
