"""What the installed plugins provide, and who provided it."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Generic, Self

from zoo.config.record import R, Record
from zoo.errors import ZooError, listed, suggest
from zoo.loading import import_file, registrations

DISABLE_VARIABLE, FILES_VARIABLE = "ZOO_DISABLE_PLUGINS", "ZOO_PLUGIN_FILES"
# The distribution of the built-ins, and what stands in for that of a single file.
BUILT_IN, SINGLE_FILE = "zoo-registry", "file"


@dataclass(frozen=True)
class Entry(Generic[R]):
    record: R
    description: str
    provider: str

    @property
    def package(self) -> str:
        return self.provider.partition(":")[0]


@dataclass(frozen=True)
class Plugin:
    provider: str
    version: str
    problem: str | None = None
    # Whether loading it imported torch.
    slow: bool = False

    @property
    def package(self) -> str:
        return self.provider.partition(":")[0]

    @property
    def name(self) -> str:
        return self.provider.partition(":")[2]

    def goes_by(self, name: str) -> bool:
        """Its distribution, its entry point, or both, in any spelling that pip would take."""
        return _normal(name) in map(_normal, (self.package, self.name, self.provider))


class Registry:
    """Entries by record type. A provider is named `distribution:entry point`, or `file:name.py`."""

    def __init__(self) -> None:
        self.plugins: list[Plugin] = []
        self._entries: list[Entry[Record]] = []
        self._files: dict[Path, Plugin] = {}

    @classmethod
    def discover(cls) -> Self:
        """Load every entry point of the group `zoo`, and the files that the user has named."""
        registry = cls()
        metadata = {}
        for point in entry_points(group="zoo"):
            assert point.dist is not None
            if point.dist not in metadata:
                metadata[point.dist] = point.dist.metadata
            registry.add(f"{metadata[point.dist]['Name']}:{point.name}", point.load, metadata[point.dist]["Version"])
        for name in _names(FILES_VARIABLE):
            registry.add_file(name)
        return registry

    def add_file(self, name: str) -> Plugin:
        path = Path(name).expanduser().resolve()
        if path not in self._files:
            self.add(f"{SINGLE_FILE}:{path.name}", partial(import_file, path))
            self._files[path] = self.plugins[-1]
        return self._files[path]

    def add(self, provider: str, load: Callable[[], object], version: str = "") -> None:
        """Load one plugin, unless it is disabled. If any of its hooks fails, none of its entries is kept."""
        plugin, light = Plugin(provider, version), "torch" not in sys.modules
        if any(map(plugin.goes_by, _names(DISABLE_VARIABLE))):
            self.plugins.append(replace(plugin, problem=f"disabled by {DISABLE_VARIABLE}"))
            return
        try:
            self._entries += [Entry(record, description, provider) for record, description in registrations(load)]
        except ZooError as error:
            plugin = replace(plugin, problem=str(error))
        self.plugins.append(replace(plugin, slow=light and "torch" in sys.modules))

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
        providers = sorted(entry.provider for entry in (first, *others))
        raise ZooError(
            f"{what} is provided by {' and '.join(providers)}. "
            f"Switch off the one that you do not want, as in {DISABLE_VARIABLE}={providers[0]}."
        )
    return first.record


def _names(variable: str) -> list[str]:
    return [name for part in os.environ.get(variable, "").split(",") if (name := part.strip())]


def _normal(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
