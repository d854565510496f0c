"""Recipe files: plain YAML of config keys. A run's `config.yaml` is one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from zoo.config.run import GROUPS
from zoo.errors import ZooError


def read_recipe(path: Path) -> dict[str, Any]:
    """The file as a Hydra config. `group: option` and `group: {name: option}` become entries of its defaults list."""
    try:
        with path.open("rb") as file:
            values = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise ZooError(f"Cannot read the recipe {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ZooError(f"The recipe {path} must hold `key: value` lines.")
    recipe = {str(key): value for key, value in values.items()}
    defaults = recipe.pop("defaults", [])
    for group in GROUPS:
        if isinstance(recipe.get(group), str):
            defaults.append({f"override /{group}": recipe.pop(group)})
        elif isinstance(recipe.get(group), dict) and "name" in recipe[group]:
            defaults.append({f"override /{group}": recipe[group].pop("name")})
    return {"defaults": defaults, **recipe}


def recipe_text(values: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(_escaped(values))


def _escaped(value: Any) -> Any:
    """Keep `${...}` in a label or a path from being read back as an interpolation."""
    if isinstance(value, str):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", value)
    if isinstance(value, Mapping):
        return {key: _escaped(item) for key, item in value.items()}
    return [_escaped(item) for item in value] if isinstance(value, list | tuple) else value
