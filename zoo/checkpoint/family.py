"""From a config.json to the installed family that implements it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from zoo.checkpoint.files import parsing
from zoo.checkpoint.keys import KeyTable
from zoo.config.model import ModelConfig, Output
from zoo.config.validate import parse
from zoo.errors import ZooError, listed
from zoo.registry import Registry, sole

_MAX_LAYERS = 10_000
_CONFIG = "The checkpoint's config.json"


def family_of(config: Mapping[str, Any], registry: Registry) -> type[ModelConfig]:
    model_type = config.get("model_type")
    if model_type is None:
        raise ZooError("The checkpoint does not say what model it is. Put that model's config.json beside it.")
    entries = registry.entries(ModelConfig)
    if families := {type(entry.record): entry for entry in entries if entry.record.reads(model_type)}:
        return type(sole(families.values(), f"The model type {model_type!r}"))
    known = listed(sorted({entry.record.model_type for entry in entries}), limit=20)
    raise ZooError(
        f"The checkpoint's model type is {model_type!r}, and the installed plugins provide {known}. "
        f"Use one of those, or install a plugin for it.{registry.failure_hint()}"
    )


def stored_model(family: type[ModelConfig], config: Mapping[str, Any]) -> ModelConfig:
    with parsing(_CONFIG):
        model = parse(family, {"name": "auto", **family.settings_from(config)}, "config.json: model")
    if model.num_layers > _MAX_LAYERS:
        raise ZooError(f"{_CONFIG} gives more than {_MAX_LAYERS:,} layers. Correct it.")
    return model


def declared_outputs(model: ModelConfig, config: Mapping[str, Any]) -> list[str]:
    """The kinds of output whose classes a config.json names."""
    declared = config.get("architectures")
    return [kind for kind, name in model.architectures.items() if isinstance(declared, list) and name in declared]


@dataclass(frozen=True)
class Architecture:
    """A model and the output that its config.json declares. One that declares none has hidden states."""

    model: ModelConfig
    output: Output

    @classmethod
    def of(cls, config: Mapping[str, Any], registry: Registry) -> Self:
        model, labels = stored_model(family_of(config, registry), config), config.get("id2label")
        with parsing(_CONFIG):
            size = len(labels) if labels else int(config.get("num_labels", 2))
        kinds = declared_outputs(model, config)
        return cls(model, Output(kinds[0] if kinds else "hidden", size))

    @property
    def keys(self) -> KeyTable:
        return self.model.keys(self.output)

    @property
    def ties(self) -> Mapping[str, str]:
        """The key table's ties, if this output has the layer that shares the word table."""
        return self.keys.tied if self.output.kind in ("next_token", "masked", "pretraining") else {}
