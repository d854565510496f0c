"""Which checks apply to what a plugin registers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from zoo.config.model import ModelConfig
from zoo.config.record import Record
from zoo.errors import ZooError, suggest
from zoo.hookspecs import KINDS
from zoo.registry import Plugin, Registry
from zoo.testing import devices, heads, models, optimizers, records
from zoo.testing.bench import Bench, require, rough_size

# A check is a function of a bench and a record, and is called what its name says.
_CHECKS: Mapping[str, Sequence[Callable[[Bench, Any], None]]] = {
    "models": models.CHECKS,
    "heads": heads.CHECKS,
    "backends": devices.BACKEND_CHECKS,
    "optimizers": optimizers.CHECKS,
    "schedules": [records.rates_are_finite],
    "attention_kernels": devices.KERNEL_CHECKS,
    "formats": [records.claims_no_empty_folder],
    "recipes": [records.composes],
    "commands": [records.function_exists],
}


@dataclass(frozen=True)
class Case:
    """`run` raises if the check fails. It raises `unittest.SkipTest`, which pytest honours, if it cannot be made."""

    subject: str
    check: str
    run: Callable[[], None]

    def __str__(self) -> str:
        return f"{self.subject}: {self.check}"


def cases(plugin: str, registry: Registry | None = None) -> list[Case]:
    """For a distribution, an entry point, `distribution:entry point`, or a Python file."""
    registry = registry or Registry.discover()
    named = [item for item in registry.plugins if item.goes_by(plugin)]
    chosen = [registry.add_file(plugin)] if plugin.endswith(".py") else named
    if not chosen:
        names = [name for item in registry.plugins for name in (item.package, item.name)]
        raise ZooError(f"No plugin {plugin!r} is installed. {suggest(plugin, names)}")
    return [case for item in chosen for case in _cases(item, registry)]


def _cases(plugin: Plugin, registry: Registry) -> Iterator[Case]:
    def case(subject: str, check: Callable[[Bench, Any], None], argument: object) -> Case:
        def run() -> None:
            with TemporaryDirectory(prefix="zoo-check-") as folder, torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)
                check(Bench(registry, plugin, Path(folder)), argument)

        return Case(subject, check.__name__.replace("_", " "), run)

    def own(base: type[Record]) -> list[Record]:
        return [entry.record for entry in registry.entries(base) if entry.provider == plugin.provider]

    everything = {kind: own(base) for kind, base in KINDS.items()}
    problem = plugin.problem or (None if any(everything.values()) else "It registers nothing. Give it a hook.")
    yield Case(plugin.provider, "loads", partial(require, problem is None, str(problem)))
    if problem is None:
        yield case(plugin.provider, records.entries_can_be_chosen, everything)
    for kind, found in everything.items():
        for record in _one_a_family(found, registry) if kind == "models" else found:
            yield from (case(f"{kind}/{record.name}", check, record) for check in _CHECKS.get(kind, ()))


def _one_a_family(found: Sequence[Record], registry: Registry) -> Iterator[ModelConfig]:
    """A family's entries differ in their sizes, so the smallest stands for all."""
    for family in dict.fromkeys(map(type, found)):
        yield min((model for model in registry.records(ModelConfig) if type(model) is family), key=rough_size)
