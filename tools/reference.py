"""Writes docs/reference.md from the records of the built-in plugins.

    python tools/reference.py

A key's meaning is the comment above its field. A field without one has that of the field that it overrides, or else
that of a field with its name and type in another option of the group.
"""

import ast
import inspect
import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from zoo.api import Format, Initializer, ModelConfig
from zoo.config.adapt import Compression, Lora, SelectiveGrad
from zoo.config.execution import Execution, Layer
from zoo.config.precision import Precision
from zoo.config.record import R
from zoo.config.run import GROUPS, PLUGIN_GROUPS, Generation, Settings, Training
from zoo.registry import BUILT_IN, Registry

PAGE = Path(__file__).parents[1] / "docs/reference.md"

_OPENING = """\
# Configuration reference

Every key of the built-in options. [Configuration](configuration.md) says how to set them. `python tools/reference.py`
writes this page from the records in the source, so make changes there.

Where a default names options in brackets, only those have the key."""
_MODELS = """\
The defaults are what each family assumes when `config.json` lacks a key. A checkpoint or a catalogue entry brings its
own values, and `zoo train model=NAME --cfg job` shows an entry's."""
_WORDS = {int: "integer", float: "number", str: "text", bool: "boolean", ...: "..."}
_SIGNS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}


def page(registry: Registry) -> str:
    def options(group: str) -> dict[str, type]:
        return {record.name: type(record) for record in _built_in(registry, PLUGIN_GROUPS[group])}

    def group(name: str) -> list[str]:
        return [f"## {name}", f"Options: {_spans(options(name))}.", _keys(f"{name}.", options(name))]

    def fixed(name: str, record: type) -> list[str]:
        names = [f"Options: {_spans(get_args(get_type_hints(record)['name']))}."] if name in GROUPS else []
        return [f"## {name}", *names, _keys(f"{name}.", {name: record})]

    models = _built_in(registry, ModelConfig)
    families = {model.model_type: type(model) for model in models}
    catalogue = [(name, _spans(model.name for model in models if model.model_type == name)) for name in families]
    parts = [
        *(_OPENING, "## Top level", _keys("", {"": Settings})),
        *("## model", _table(("Family", "Options"), catalogue), _MODELS, _keys("model.", families)),
        *("Each initializer has these keys.", _keys("model.initializer.", {"": Initializer})),
        *(part for name in ("head", "data") for part in group(name)),
        *fixed("train", Training),
        *(part for name in ("optimizer", "schedule") for part in group(name)),
        *fixed("lora", Lora),
        *fixed("compression", Compression),
        *fixed("selective_grad", SelectiveGrad),
        *fixed("precision", Precision),
        *fixed("execution", Execution),
        _keys("execution.layers.NAME.", {"": Layer}),
        *(part for name in ("backend", "attention_kernel") for part in group(name)),
        *fixed("generate", Generation),
        "## Formats",
        "These are options for writing, as in `zoo convert --set KEY=VALUE`.",
        _keys("", {record.name: type(record) for record in _built_in(registry, Format)}),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def _built_in(registry: Registry, base: type[R]) -> list[R]:
    entries = sorted(registry.entries(base), key=lambda entry: entry.provider)
    return [entry.record for entry in entries if entry.package == BUILT_IN]


def _keys(prefix: str, options: Mapping[str, type]) -> str:
    """One table for all the options, in which those that agree on a key share its row."""
    shared: dict[tuple[str, str], str] = {}
    found = []
    for option, record in options.items():
        hints = get_type_hints(record, include_extras=True)
        for field in fields(record):
            # A section has a table of its own, and an option is chosen by its name.
            if not (is_dataclass(hints[field.name]) or (field.name == "name" and field.default is not MISSING)):
                key, meaning = (field.name, _kind(hints[field.name])), _meaning(record, field.name)
                shared[key] = shared.get(key) or meaning
                found.append((key, meaning, _default(field), option))
    rows: dict[tuple[str, str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, meaning, default, option in found:
        rows[*key, meaning or shared[key]][default].append(option)

    def defaults(by_value: Mapping[str, list[str]]) -> str:
        everywhere = list(by_value.values()) == [list(options)]
        return ", ".join(value if everywhere else f"{value} ({', '.join(some)})" for value, some in by_value.items())

    order = [name for name, _ in shared]
    cells = [
        (f"`{prefix}{name}`", kind, defaults(by_value), meaning)
        for (name, kind, meaning), by_value in sorted(rows.items(), key=lambda row: order.index(row[0][0]))
    ]
    return _table(("Key", "Type", "Default", "Meaning"), cells) if cells else ""


def _meaning(record: type, name: str) -> str:
    text = next(filter(None, (_comments(cls.__module__).get((cls.__name__, name)) for cls in record.__mro__[:-1])), "")
    return re.sub(r"\b(None|True|False)\b", lambda word: f"`{word[0].lower().replace('none', 'null')}`", text)


@cache
def _comments(module: str) -> dict[tuple[str, str], str]:
    """By class and field."""
    source = inspect.getsource(sys.modules[module])
    lines, found = [line.strip() for line in source.splitlines()], {}
    for cls in (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef)):
        for item in cls.body:
            if isinstance(item, ast.AnnAssign):
                above = takewhile(lambda line: line.startswith("# "), lines[item.lineno - 2 :: -1])
                found[cls.name, ast.unparse(item.target)] = " ".join(line[2:] for line in reversed(list(above)))
    return found


def _kind(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is Annotated:
        bounds = [(sign, getattr(bound, name, math.inf)) for bound in arguments[1:] for name, sign in _SIGNS.items()]
        limits = " and ".join(f"{sign} {value}" for sign, value in bounds if math.isfinite(value))
        return f"{_kind(arguments[0])} {limits}".strip()
    if origin is Literal:
        return _spans(arguments)
    if origin in (Union, UnionType):
        return " or ".join(_kind(member) for member in arguments if member is not NoneType)
    if origin is dict:
        keys = f" with {_kind(arguments[0])}" if get_origin(arguments[0]) else ""
        return f"mapping{keys}"
    if origin is list:
        return f"[{_kind(arguments[0])}, ...]"
    if origin is tuple:
        return f"[{', '.join(map(_kind, arguments))}]"
    return "record" if is_dataclass(hint) else _WORDS[hint]


def _default(field: Field[Any]) -> str:
    value = field.default if field.default_factory is MISSING else field.default_factory()
    if value is MISSING:
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}`"


def _spans(values: Iterable[object]) -> str:
    return ", ".join(f"`{value}`" for value in values)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


if __name__ == "__main__":
    PAGE.write_text(page(Registry.discover()), encoding="utf-8")
