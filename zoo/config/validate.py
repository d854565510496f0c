"""From composed values to typed records, with one short message for the first mistake."""

import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from zoo.config.record import Auto
from zoo.config.run import AUTO_GROUPS, GROUPS, PLUGIN_GROUPS, RunConfig, Settings
from zoo.errors import ZooError, suggest
from zoo.registry import Registry

T = TypeVar("T")


def validate(values: Mapping[str, Any], registry: Registry) -> RunConfig:
    chosen: dict[str, Any] = {}
    for group, base in PLUGIN_GROUPS.items():
        section = values.get(group)
        if not isinstance(section, Mapping) or "name" not in section:
            raise ZooError(f"{group} needs an option: set {group}=NAME. `zoo train --help` lists the names.")
        if section["name"] == "auto" and group in AUTO_GROUPS:
            chosen[group] = Auto(settings={key: value for key, value in section.items() if key != "name"})
        else:
            chosen[group] = parse(type(registry.get(base, section["name"], group)), section, group)

    rest = {key: value for key, value in values.items() if key not in chosen}
    known = [*GROUPS, "recipe", *_keys(Settings)]
    known += [key for group, item in chosen.items() for key in _keys(type(item), group)]
    settings = parse(Settings, rest, known=known)
    return RunConfig(**vars(settings), **chosen)


def parse(cls: type[T], values: Mapping[str, Any], prefix: str = "", known: list[str] | None = None) -> T:
    """An instance of the record `cls`, whose keys the user knows as `prefix.key`."""
    try:
        result = TypeAdapter(cls).validate_python(values, extra="forbid")
    except ValidationError as error:
        raise ZooError(_explain(error.errors()[0], prefix, known or _keys(cls, prefix))) from None
    _refuse_booleans(values, result, prefix)
    return result


def _refuse_booleans(values: Mapping[str, Any], parsed: object, prefix: str) -> None:
    """pydantic reads `true` as the number 1."""
    for name, value in values.items():
        key, result = f"{prefix}.{name}".lstrip("."), getattr(parsed, name)
        if is_dataclass(result) and isinstance(value, Mapping):
            _refuse_booleans(value, result, key)
        elif isinstance(value, bool) and not isinstance(result, bool):
            raise ZooError(f"{key}={value} is not valid: it should be a number.")


def _keys(cls: Any, prefix: str = "") -> list[str]:
    hints = get_type_hints(cls)
    keys = []
    for field in fields(cls):
        key = f"{prefix}.{field.name}".lstrip(".")
        keys += _keys(hints[field.name], key) if is_dataclass(hints[field.name]) else [key]
    return [key for key in keys if not key.endswith((".name", ".settings"))]


def _explain(error: ErrorDetails, prefix: str, known: list[str]) -> str:
    key = ".".join(map(str, (prefix, *error["loc"]))).lstrip(".")
    value = error["input"]
    match error["type"]:
        case "unexpected_keyword_argument" | "extra_forbidden":
            while isinstance(value, dict) and value:
                child, value = next(iter(value.items()))
                key += f".{child}"
            return f"Unknown key {key!r}. {_nearest_key(key, known)}"
        case "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            return f"{key.removesuffix('.[key]')}: {value!r} is not a choice. {suggest(str(value), choices)}"
        case "value_error":
            return f"{key}: {error['ctx']['error']}."
        case "missing":
            return f"{key} is not set. Give it a value."
    if key not in known and error["loc"] and isinstance(error["loc"][-1], str):
        key = key.rpartition(".")[0] or key  # pydantic appends the member of a union that it tried.
    return f"{key}={value!r} is not valid: {error['msg'].replace('Input should', 'it should', 1)}."


def _nearest_key(key: str, known: list[str]) -> str:
    """A key in the wrong section is found by its last part. Otherwise only that part is compared with its siblings."""
    section, _, leaf = key.rpartition(".")
    if moved := [name for name in known if name.rpartition(".")[2] == leaf]:
        return f"Did you mean {moved[0]!r}?"
    siblings = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] == section]
    if section and siblings:
        return suggest(leaf, siblings).replace("mean '", f"mean '{section}.")
    return suggest(key, known if section else {name.partition(".")[0]: None for name in known})
