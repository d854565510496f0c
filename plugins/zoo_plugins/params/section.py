"""A section of a params file, in which every key has to be accounted for."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from reprlib import repr as short
from typing import Any

from pydantic import TypeAdapter, ValidationError

from zoo.api import ZooError

REQUIRED: Any = object()


@dataclass
class Findings:
    """What the sections of one file have in common."""

    sections: list["Section"] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def raise_refusals(self, unknown: str) -> None:
        """`unknown` is the reason to give for the keys that nothing has read."""
        for section in self.sections:
            for key in list(section.left()):
                section.refuse(key, unknown)
        if self.refused:
            raise ZooError("\n  ".join(["zoo would compute something else. Change or remove:", *self.refused]))


class Section:
    """`path` is the section's name in messages. A key that is null counts as absent."""

    def __init__(self, values: object, path: str, findings: Findings | None = None) -> None:
        if not isinstance(values, Mapping | None):
            raise ZooError(f"{path or 'A params file'} must hold `key: value` lines, and holds {short(values)}.")
        self.values = {str(key): value for key, value in (values or {}).items()}
        self.path, self.findings = path, findings or Findings()
        self.findings.sections.append(self)
        self._taken: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return self.values.get(key) is not None

    def name(self, key: str) -> str:
        return f"{self.path}.{key}".lstrip(".")

    def take(self, key: str, kind: Any, default: Any = None, *, formerly: str = "") -> Any:
        """The value, checked against the type `kind`. `formerly` is the key's spelling in older releases."""
        if key in self and formerly in self and self.values[key] != self.values[formerly]:
            raise ZooError(f"{self.name(key)} and {formerly} mean the same, but differ. Remove one.")
        self._taken |= {key, formerly}
        key = formerly if formerly in self else key
        if key not in self:
            if default is REQUIRED:
                raise ZooError(f"{self.name(key)} is not set. Give it a value.")
            return default
        try:
            value = TypeAdapter(kind).validate_python(self.values[key])
        except ValidationError as error:
            problem = error.errors()[0]["msg"].replace("Input should", "it should", 1).removeprefix("Value error, ")
            raise ZooError(f"{self.name(key)}: {short(self.values[key])} is not valid: {problem}.") from None
        if isinstance(self.values[key], bool) and not isinstance(value, bool):
            raise ZooError(f"{self.name(key)}: {self.values[key]} is not valid: it should be a number.")
        return value

    def choose(self, key: str, choices: Mapping[str, Any], default: Any) -> Any:
        """What `choices` has for the key's value, in any case. Another value is refused, and counts as the first."""
        value = self.take(key, str, default).lower()
        if value not in choices:
            self.refuse(key, f"zoo has {', '.join(choices)}", value)
        return choices.get(value, next(iter(choices.values())))

    def require(self, **only: Any) -> None:
        """Refuse each key that has another value than this."""
        for key, value in only.items():
            if self.take(key, Any, value) != value:
                self.refuse(key, "zoo does not have this" if value is None else f"zoo has only {value}")

    def child(self, key: str) -> "Section":
        return Section(self.take(key, Any), self.name(key), self.findings)

    def children(self, key: str) -> list["Section"]:
        """Of a key that holds one mapping, or a list of them."""
        value = self.take(key, Any, [])
        if not isinstance(value, list):
            return [self.child(key)]
        return [Section(item, self.name(f"{key}.{index}"), self.findings) for index, item in enumerate(value)]

    def refuse(self, key: str, reason: str, default: object = None) -> None:
        self._taken.add(key)
        value = short(self.values[key]) if key in self else f"{default} (by default)"
        self.findings.refused.append(f"{self.name(key)}: {value}. {reason}.")

    def skip(self, *keys: str) -> None:
        """Leave out keys that have no effect on the results."""
        self.findings.skipped += [self.name(key) for key in self.left() if key in keys]
        self._taken |= set(keys)

    def note(self, key: str, text: str) -> None:
        self._taken.add(key)
        self.findings.notes.append(f"{self.name(key)}: {text}")

    def left(self) -> Iterator[str]:
        """The keys that nothing has read."""
        return (key for key in self.values if key in self and key not in self._taken)
