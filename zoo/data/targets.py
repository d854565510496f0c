"""An example's target as JSON. Reading one back imports nothing and calls no constructor."""

import json
import sys
from base64 import b64decode, b64encode
from dataclasses import fields, is_dataclass
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np

from zoo.errors import ZooError

_SCALARS = {type(None), bool, int, float, str}
_CONTAINERS = {"list": list, "tuple": tuple, "set": set, "dict": dict}
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_bytes(target: Any) -> bytes:
    return b"" if target is None else b"%d" % target if type(target) is int else _encode(_tagged(target)).encode()


def from_bytes(stored: bytes) -> Any:
    return _restored(json.loads(stored)) if stored else None


def _tagged(value: Any) -> Any:
    """A scalar as it is, and anything else as a list that starts with its kind."""
    kind = type(value)
    if kind in _SCALARS:
        return value
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return ["array", value.dtype.str, value.shape, b64encode(value.tobytes()).decode()]
    if kind in _CONTAINERS.values():
        return [kind.__name__, *map(_tagged, value.items() if kind is dict else value)]
    record = _record(name := f"{kind.__module__}:{kind.__qualname__}")
    items = [getattr(value, field.name) for field in fields(record)] if is_dataclass(record) else value
    return [name, *map(_tagged, items)]


def _restored(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    kind, *items = value
    if kind == "array":
        dtype, shape, content = items
        return np.frombuffer(bytearray(b64decode(content)), dtype).reshape(shape)[()]
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](map(_restored, items))
    record = _record(kind)
    if not is_dataclass(record):
        return tuple.__new__(record, map(_restored, items))
    instance: Any = object.__new__(record)  # type: ignore[arg-type]
    for field, item in zip(fields(record), items, strict=True):
        object.__setattr__(instance, field.name, _restored(item))
    return instance


@cache
def _record(name: str) -> Any:
    module, _, path = name.partition(":")
    try:
        record = attrgetter(path)(sys.modules[module])
    except (KeyError, AttributeError):
        record = None
    if not (is_dataclass(record) or hasattr(record, "_fields")):
        raise ZooError(
            f"The head made a target of type {name}, which cannot be stored. Use JSON values, numpy arrays, "
            "and named tuples or dataclasses that are defined at the top of the head's module."
        )
    return record
