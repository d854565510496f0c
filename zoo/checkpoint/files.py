"""The small text files of a checkpoint."""

import json
from pathlib import Path
from typing import Any

from zoo.errors import ZooError

# The small files that travel with a model.
COMPANIONS = (
    "zoo.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "generation_config.json",
    "chat_template.jinja",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
)


def read_companions(folder: Path) -> dict[str, str]:
    return {name: read_text(folder / name) for name in COMPANIONS if (folder / name).is_file()}


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ZooError(f"{path} is not UTF-8 text. Save it as UTF-8, or fetch the checkpoint again.") from None


def parse_json(text: str, name: object) -> dict[str, Any]:
    """The JSON object in one of a checkpoint's files."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{name} is not valid JSON ({error}). Repair it, or fetch the checkpoint again.") from None
    if not isinstance(value, dict):
        raise ZooError(f"{name} must hold a JSON object. Repair it, or fetch the checkpoint again.")
    return value
