"""`zoo.json`: what a saved model knows beyond its config.json."""

import json
from dataclasses import asdict
from typing import Any, Self

from zoo.checkpoint.files import parse_json
from zoo.checkpoint.lazy import Checkpoint
from zoo.config.record import Count, record
from zoo.config.validate import parse
from zoo.errors import ZooError

FILE = "zoo.json"
FORMAT_VERSION = 1


@record
class Manifest:
    format_version: int = FORMAT_VERSION
    # The fields of the head's record, `name` among them.
    head: dict[str, Any]
    # Role, such as `text` or `label` -> the column that filled it in training.
    columns: dict[str, str]
    max_length: Count

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self | None:
        if FILE not in checkpoint.files:
            return None
        values = parse_json(checkpoint.files[FILE], FILE)
        version = values.get("format_version")
        if version != FORMAT_VERSION:
            raise ZooError(
                f"The checkpoint's {FILE} has format version {version}, and this zoo reads version {FORMAT_VERSION}. "
                "Upgrade zoo-registry."
            )
        return parse(cls, values, FILE)

    def text(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"
