"""The registry's entries in Hydra's config store.

Hydra copies the whole store for every group that it looks at, and OmegaConf builds nodes slowly. With a plain store
`--help` takes ten seconds, so here an option is built only when it is chosen, and the store is never copied.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import DictConfig, OmegaConf

from zoo.config.entries import Recipe
from zoo.config.overrides import as_meant, text_keys
from zoo.config.recipes import read_recipe
from zoo.config.run import PLUGIN_GROUPS, Settings
from zoo.registry import Registry


class _Uncopied(dict[str, Any]):
    def __deepcopy__(self, memo: object) -> Self:
        return self


class _Option(ConfigNode):
    def __init__(self, group: str, name: str, values: Callable[[], dict[str, Any]]) -> None:
        self.name, self.group, self.provider = f"{name}.yaml", group, "zoo"
        self.package = "_global_" if group == "recipe" else None
        self._values = values

    @cached_property
    def node(self) -> DictConfig:  # type: ignore[override]
        return OmegaConf.create(self._values())


def install(overrides: Sequence[str], registry: Registry, *, sweep: bool) -> list[str]:
    """Fill the store, and return the overrides as Hydra should see them. A recipe's file becomes an option too."""
    recipes = {item.name: item.path for item in registry.records(Recipe)}
    files: dict[str, Path] = {}

    def option(given: str) -> str:
        if (path := given.strip("'\"")).lower().endswith((".yaml", ".yml")):
            files[name := f"file{len(files)}"] = Path(path).expanduser()
            return name
        if given in recipes:
            registry.get(Recipe, given, "recipe")  # Hydra would settle a clash silently.
        return given

    named, chosen = [], {}
    for override in overrides:
        key, _, value = override.lstrip("+").partition("=")
        chosen[key] = value
        if key == "recipe":
            override = "recipe=" + ",".join(map(option, value.split(",") if sweep else [value]))
        named.append(override)
    _fill(registry, recipes | files, chosen)
    return as_meant(named, registry, sweep=sweep)


def _fill(registry: Registry, recipes: Mapping[str, Path], chosen: Mapping[str, str]) -> None:
    """`chosen` are the overrides' values, by key."""
    store = ConfigStore.instance()
    store.repo = _Uncopied(store.repo)
    folder = f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{token_hex(2)}"
    store.store("settings", asdict(Settings(out=folder)), package="_global_")

    groups = {
        group: {item.name: partial(asdict, item) for item in registry.records(base)}
        for group, base in PLUGIN_GROUPS.items()
    }
    as_text = text_keys(registry, lists=True)
    groups["recipe"] = {name: partial(read_recipe, path, as_text, chosen, registry) for name, path in recipes.items()}
    for group, options in groups.items():
        store.repo[group] = {f"{name}.yaml": _Option(group, name, values) for name, values in options.items()}
