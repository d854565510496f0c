"""Keeps text that came from `${oc.env:...}` out of everything that a run writes."""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass, replace
from typing import Any

from zoo.config.run import RunConfig
from zoo.errors import ZooError

# Not after a backslash that escapes it.
_RESOLVER = re.compile(r"(?<!\\)(\\\\)*\$\{\s*oc\.env")
# These are saved with the model, which has to work in any environment.
_SAVED = ("model", "head", "special_tokens")


class Expanded(str):
    """The value of an interpolation, to be written down as the interpolation."""

    expression: str


def as_written(value: object) -> object:
    return value.expression if isinstance(value, Expanded) else value


def with_expressions(config: RunConfig, unresolved: Mapping[str, Any]) -> RunConfig:
    """If the environment is read at all, every interpolation is kept, since one can refer to another."""
    if not _reads_environment(unresolved):
        return config
    for key in _SAVED:
        if _reads_environment(unresolved.get(key)):
            raise ZooError(f"{key} is saved with the model, so it cannot read the environment. Write its values out.")
    return _marked(config, {key: value for key, value in unresolved.items() if key not in _SAVED})


def _reads_environment(unresolved: Any) -> bool:
    if isinstance(unresolved, dict | list):
        return any(map(_reads_environment, unresolved.values() if isinstance(unresolved, dict) else unresolved))
    return isinstance(unresolved, str) and bool(_RESOLVER.search(unresolved))


def _marked(value: Any, unresolved: Any) -> Any:
    if isinstance(value, str) and isinstance(unresolved, str) and "${" in unresolved:
        value = Expanded(value)
        value.expression = unresolved
    elif isinstance(value, list | tuple) and isinstance(unresolved, list):
        value = type(value)(map(_marked, value, unresolved))
    elif is_dataclass(value) and not isinstance(value, type) and isinstance(unresolved, Mapping):
        own = vars(value).keys() & unresolved.keys()
        value = replace(value, **{key: _marked(getattr(value, key), unresolved[key]) for key in own})
    return value
