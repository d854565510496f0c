"""What the installed plugins provide, and who provided it."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from typing import Generic, Self

import pluggy

from zoo import hookspecs
from zoo.config.record import R, Record
from zoo.errors import ZooError, listed, suggest

DISABLE_VARIABLE = "ZOO_DISABLE_PLUGINS"


@dataclass(frozen=True)
class Entry(Generic[R]):
    record: R
    description: str
    provider: str


@dataclass(frozen=True)
class Plugin:
    provider: str
    version: str
    problem: str | None = None


class Registry:
    """Entries by record type. A provider is named `distribution:entry point`."""

    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self._entries: list[Entry[Record]] = []

    @classmethod
    def discover(cls) -> Self:
        """Load every entry point of the group `zoo` that is not disabled."""
        registry = cls()
        disabled = {name.strip() for name in os.environ.get(DISABLE_VARIABLE, "").split(",")}
        metadata = {}
        for point in entry_points(group="zoo"):
            assert point.dist is not None
            if point.dist not in metadata:
                metadata[point.dist] = point.dist.metadata
            package, version = metadata[point.dist]["Name"], metadata[point.dist]["Version"]
            provider = f"{package}:{point.name}"
            if disabled & {package, provider}:
                registry.plugins.append(Plugin(provider, version, f"disabled by {DISABLE_VARIABLE}"))
            else:
                registry.add(provider, point.load, version)
        return registry

    def add(self, provider: str, load: Callable[[], object], version: str = "") -> None:
        """Load one plugin and call its hooks. If any of that fails, none of its entries is kept."""
        staged: list[Entry[Record]] = []

        def register(base: type[Record], name: str, record: Record, description: str) -> None:
            if not isinstance(record, base):
                raise TypeError(f"{name!r} must be an instance of {base.__name__}")
            staged.append(Entry(replace(record, name=name), description, provider))

        try:
            manager = pluggy.PluginManager("zoo")
            manager.add_hookspecs(hookspecs)
            manager.register(load(), provider)
            manager.check_pending()
            for kind, base in hookspecs.KINDS.items():
                getattr(manager.hook, f"zoo_{kind}")(register=partial(register, base))
        except (Exception, SystemExit) as error:
            self.plugins.append(Plugin(provider, version, f"{type(error).__name__}: {error}"))
        else:
            self.plugins.append(Plugin(provider, version))
            self._entries += staged

    def entries(self, base: type[R]) -> list[Entry[R]]:
        return [Entry(e.record, e.description, e.provider) for e in self._entries if isinstance(e.record, base)]

    def records(self, base: type[R]) -> list[R]:
        return [entry.record for entry in self.entries(base)]

    def get(self, base: type[R], name: str, what: str) -> R:
        """The record registered as `name`. `what` is the word for it in an error."""
        matches = [entry for entry in self.entries(base) if entry.record.name == name]
        if not matches:
            choices = [record.name for record in self.records(base)]
            raise ZooError(f"Unknown {what} {name!r}. {suggest(name, choices)}{self.failure_hint()}")
        return sole(matches, f"The {what} {name!r}")

    def failure_hint(self) -> str:
        """A sentence for 'not found' errors, since a plugin that did not load may be the cause."""
        absent = [plugin.provider for plugin in self.plugins if plugin.problem]
        return f" Not loaded: {listed(absent)}; `zoo list plugins` says why." if absent else ""


def sole(entries: Iterable[Entry[R]], what: str) -> R:
    """The only entry's record. A clash never picks a winner."""
    first, *others = entries
    if others:
        providers = " and ".join(sorted(entry.provider for entry in (first, *others)))
        raise ZooError(f"{what} is provided by {providers}. Name the one to switch off in {DISABLE_VARIABLE}.")
    return first.record
