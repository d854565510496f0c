"""`zoo.json`: what a saved model knows beyond its config.json."""

import json
import logging
from dataclasses import asdict, field
from typing import Any, Literal, Self

from zoo.checkpoint.files import parse_json
from zoo.checkpoint.lazy import Checkpoint
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.config.record import Count, record
from zoo.config.validate import parse
from zoo.errors import ZooError, quoted
from zoo.registry import BUILT_IN, FILES_VARIABLE, SINGLE_FILE, Registry

log = logging.getLogger(__name__)

FILE = "zoo.json"
FORMAT_VERSION = 1

Part = Literal["model", "head"]


@record
class Needed:
    provider: str
    version: str

    @property
    def is_built_in(self) -> bool:
        return self.provider.startswith(f"{BUILT_IN}:")

    def __str__(self) -> str:
        return quoted(f"{self.provider} {self.version}".strip())


def providers(model_type: object, head: object, registry: Registry) -> dict[Part, Needed]:
    """The plugins that have this family and this head. Of several with entries of one family, a built-in counts."""
    found: dict[Part, list[str]] = {
        "model": [entry.provider for entry in registry.entries(ModelConfig) if entry.record.reads(model_type)],
        "head": [entry.provider for entry in registry.entries(HeadConfig) if entry.record.name == head],
    }
    plugins = {plugin.provider: Needed(provider=plugin.provider, version=plugin.version) for plugin in registry.plugins}
    return {
        part: max((plugins[name] for name in names), key=lambda n: n.is_built_in)
        for part, names in found.items()
        if names
    }


@record
class Manifest:
    format_version: int = FORMAT_VERSION
    # The fields of the head's record, `name` among them.
    head: dict[str, Any]
    # Role, such as `text` or `label` -> the column that filled it in training.
    columns: dict[str, str]
    max_length: Count
    plugins: dict[Part, Needed] = field(default_factory=dict)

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

    def require_plugins(self, model_type: object, head: str, registry: Registry) -> None:
        """`head` is the user's choice. With any other than its own, the model needs only its family's plugin."""
        present = providers(model_type, self.head.get("name"), registry)
        for part, needed in self.plugins.items():
            if part == "head" and head not in ("auto", self.head.get("name")):
                continue
            origin = f"The checkpoint's {part} comes from the plugin {needed}"
            if part not in present:
                raise ZooError(f"{origin}. {_remedy(needed, registry)}")
            if present[part] != needed and not (needed.is_built_in and present[part].is_built_in):
                log.warning(f"{origin}, and is now run by {present[part]}.")

    def text(self) -> str:
        return json.dumps(asdict(self), indent=2, ensure_ascii=False) + "\n"


def _remedy(needed: Needed, registry: Registry) -> str:
    package, _, name = needed.provider.partition(":")
    for plugin in registry.plugins:
        if plugin.provider == needed.provider and plugin.problem:
            return f"It is not loaded: {plugin.problem.rstrip('.')}."
    if package == SINGLE_FILE:
        return f"If you trust {quoted(name)}, give its path in {FILES_VARIABLE}."
    return f"Install {quoted(f'{package}=={needed.version}')}, if you trust it."
