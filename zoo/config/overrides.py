"""Rewrites the command line so that Hydra takes it as the user meant it."""

import re
from collections.abc import Sequence
from dataclasses import fields

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from zoo.config.run import GROUPS, PLUGIN_GROUPS, Generation, Settings
from zoo.errors import ZooError
from zoo.registry import Registry

_ASSIGNMENT = re.compile(r"\+{0,2}(?P<key>[A-Za-z_][\w.-]*)=(?P<value>.*)", re.DOTALL)
_QUOTED = re.compile(r"(['\"]).*\1", re.DOTALL)


def as_meant(overrides: Sequence[str], registry: Registry, *, sweep: bool) -> list[str]:
    """Force every key in, and quote the values of text keys.

    Which keys exist can depend on the checkpoint, so validation refuses the unknown ones, not Hydra. Quoting keeps
    a path with spaces, commas or `=` whole, and a column named `1.10` as it is.
    """
    as_text = text_keys(registry, lists=False)
    prepared = []
    for override in overrides:
        if match := _ASSIGNMENT.fullmatch(override):
            key, value = match["key"], match["value"]
            literal = value != "null" and not _QUOTED.fullmatch(value) and not (sweep and "," in value)
            if key in as_text and literal:
                value = QuotedString(value, Quote.single).with_quotes()
            override = (
                f"{key}={value}" if key in (*GROUPS, "recipe") or key.startswith("hydra.") else f"++{key}={value}"
            )
        _check_grammar(override)
        prepared.append(override)
    return prepared


def text_keys(registry: Registry, *, lists: bool) -> set[str]:
    """The keys that hold text and, with `lists`, those that hold lists of it."""
    owners: list[tuple[str, type]] = [("", Settings), ("generate.", Generation)]
    owners += [(f"{group}.", type(item)) for group, base in PLUGIN_GROUPS.items() for item in registry.records(base)]
    text_types = (str, str | None, "str", "str | None")
    return {
        prefix + field.name
        for prefix, cls in owners
        for field in fields(cls)
        if field.type in text_types or (lists and str(field.type).startswith("list[str"))
    }


def _check_grammar(override: str) -> None:
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        key, equals, value = override.lstrip("+").partition("=")
        remedy = f"Quote text like this: \"{key}='{value}'\"" if equals else "Write it as key=value."
        raise ZooError(f"Cannot read the argument {override.lstrip('+')!r}. {remedy}") from None
