"""The registry's entries in Hydra's config store.

Hydra copies the whole store for every group that it looks at, and OmegaConf builds nodes slowly. With a plain store
`--help` takes ten seconds, so here an option is built only when it is chosen, and the store is never copied.
"""

from collections.abc import Callable, Mapping
from dataclasses import asdict
from datetime import datetime
from functools import cached_property, partial
from pathlib import Path
from secrets import token_hex
from typing import Any, Self

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import DictConfig, OmegaConf

from zoo.config.entries import Recipe
from zoo.config.overrides import text_keys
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


def fill_store(registry: Registry, recipe_files: Mapping[str, Path], chosen: Mapping[str, str]) -> None:
    """`recipe_files` are the user's own recipes, by option name. `chosen` are the overrides' values, by key."""
    store = ConfigStore.instance()
    store.repo = _Uncopied(store.repo)
    folder = f"runs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{token_hex(2)}"
    store.store("settings", asdict(Settings(out=folder)), package="_global_")

    groups = {
        group: {item.name: partial(asdict, item) for item in registry.records(base)}
        for group, base in PLUGIN_GROUPS.items()
    }
    recipes = {item.name: item.path for item in registry.records(Recipe)} | dict(recipe_files)
    as_text = text_keys(registry, lists=True)
    groups["recipe"] = {name: partial(read_recipe, path, as_text, chosen, registry) for name, path in recipes.items()}
    for group, options in groups.items():
        store.repo[group] = {f"{name}.yaml": _Option(group, name, values) for name, values in options.items()}
