"""From composed values to typed records, with one short message for the first mistake."""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from zoo.config.optimizer import CompoundSchedule, ScheduleConfig
from zoo.config.record import Auto, R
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
            chosen[group] = _option(registry.get(base, section["name"], group), section, group, registry)

    rest = {key: value for key, value in values.items() if key not in chosen}
    known = [*GROUPS, "recipe", *_keys(Settings)]
    known += [key for group, item in chosen.items() for key in _keys(type(item), group)]
    settings = parse(Settings, rest, known=known)
    return RunConfig(**vars(settings), **chosen)


def _option(entry: R, values: Mapping[str, Any], prefix: str, registry: Registry) -> R:
    """A registered record with the user's values. The pieces of a compound schedule are looked up in turn."""
    if isinstance(entry, CompoundSchedule):
        given = values["pieces"]
        if not (isinstance(given, list) and given and all(isinstance(p, Mapping) and "name" in p for p in given)):
            raise ZooError(
                f"{prefix}.pieces needs a list of schedules, each with a name, as in "
                "'[{name:linear,start:0,end:1,total_iters:100},{name:cosine}]'."
            )
        pieces = []
        for index, piece in enumerate(given):
            part = registry.get(ScheduleConfig, str(piece["name"]), "schedule")
            settings = {**asdict(part), "warmup_ratio": 0, **piece}
            pieces.append(_option(part, settings, f"{prefix}.pieces.{index}", registry))
        values = {**values, "pieces": pieces}
    return parse(type(entry), values, prefix)


@cache
def _adapter(cls: type) -> TypeAdapter[Any]:
    return TypeAdapter(cls)


def parse(cls: type[T], values: Mapping[str, Any], prefix: str = "", known: list[str] | None = None) -> T:
    """An instance of the record `cls`, whose keys the user knows as `prefix.key`."""
    kind: type = cls
    try:
        result: T = _adapter(kind).validate_python(values, extra="forbid")
    except ValidationError as error:
        raise ZooError(_explain(_first(error.errors(), values), prefix, known or _keys(cls, prefix))) from None
    _refuse_booleans(values, result, prefix)
    return result


def _refuse_booleans(value: Any, parsed: Any, key: str) -> None:
    """pydantic reads `true` as the number 1."""
    if is_dataclass(parsed) and isinstance(value, Mapping):
        for name, item in value.items():
            _refuse_booleans(item, getattr(parsed, name), f"{key}.{name}".lstrip("."))
    elif isinstance(parsed, list | tuple) and isinstance(value, list):
        for index, (item, result) in enumerate(zip(value, parsed, strict=True)):
            _refuse_booleans(item, result, f"{key}.{index}")
    elif isinstance(value, bool) and not isinstance(parsed, bool):
        raise ZooError(f"{key}={value} is not valid: it should be a number.")


def _keys(cls: Any, prefix: str = "") -> list[str]:
    hints = get_type_hints(cls)
    keys = []
    for field in fields(cls):
        key = f"{prefix}.{field.name}".lstrip(".")
        hint = hints[field.name]
        keys += [] if is_dataclass(hint) else [key]
        if inner := next((option for option in (hint, *get_args(hint)) if is_dataclass(option)), None):
            keys += _keys(inner, key)
    return [key for key in keys if not key.endswith((".name", ".settings"))]


def _first(errors: list[ErrorDetails], values: Mapping[str, Any]) -> ErrorDetails:
    """A union fails once for each member. The member that got furthest into the value is the one that was meant."""
    for error in errors:
        path: list[int | str] = []
        value: Any = values
        for part in error["loc"]:
            # The other parts name a union's members.
            if part in (range(len(value)) if isinstance(value, list) else value if isinstance(value, Mapping) else ()):
                path, value = [*path, part], value[part]
        error["loc"] = (*path, error["loc"][-1]) if error["type"] == "missing" else tuple(path)
    start = errors[0]["loc"]
    return max((error for error in errors if error["loc"][: len(start)] == start), key=lambda error: len(error["loc"]))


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
            return f"{key}: {value!r} is not a choice. {suggest(str(value), choices)}"
        case "value_error":
            return f"{key}: {error['ctx']['error']}."
        case "missing":
            return f"{key} is not set. Give it a value."
    return f"{key}={value!r} is not valid: {error['msg'].replace('Input should', 'it should', 1)}."


def _nearest_key(key: str, known: list[str]) -> str:
    """A key in the wrong section is found by its last part. Otherwise only that part is compared with its siblings."""
    section, _, leaf = key.rpartition(".")
    if moved := [name for name in known if name.rpartition(".")[2] == leaf]:
        return f"Did you mean {min(moved, key=lambda name: name.count('.'))!r}?"
    # An entry of a list has the keys that it would have alone.
    sections = (section, re.sub(r"\.\d+$", "", section))
    siblings = [name.rpartition(".")[2] for name in known if name.rpartition(".")[0] in sections]
    if section and siblings:
        return suggest(leaf, siblings).replace("mean '", f"mean '{section}.")
    return suggest(key, known if section else {name.partition(".")[0]: None for name in known})
