"""Recipe files: plain YAML of config keys. A run's `config.yaml` is one."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from zoo.config.precision import without_derived
from zoo.config.run import GROUPS
from zoo.errors import ZooError


def read_recipe(path: Path) -> dict[str, Any]:
    """The file as a Hydra config, with the options that it chooses in its defaults list."""
    try:
        with path.open("rb") as file:
            values = OmegaConf.to_container(OmegaConf.load(file))
    except (yaml.YAMLError, OmegaConfBaseException, OSError) as error:
        raise ZooError(f"Cannot read the recipe {path}: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ZooError(f"The recipe {path} must hold `key: value` lines.")
    if isinstance(section := values.get("precision"), dict):
        kernel = values.get("attention_kernel")
        values["precision"] = without_derived(section, str(kernel.get("name") if isinstance(kernel, dict) else kernel))
    options, recipe = split_options({str(key): value for key, value in values.items()})
    defaults = [*recipe.pop("defaults", []), *({f"override /{group}": option} for group, option in options.items())]
    return {"defaults": defaults, **recipe}


def split_options(values: dict[str, Any]) -> tuple[dict[str, str], dict[str, Any]]:
    """The options chosen by `group: option` or `group: {name: option}`, and what remains of `values`."""
    options = {}
    for group in GROUPS:
        if isinstance(values.get(group), str):
            options[group] = values.pop(group)
        elif isinstance(values.get(group), dict) and "name" in values[group]:
            options[group] = values[group].pop("name")
    return options, values


def recipe_text(values: Mapping[str, Any]) -> str:
    return OmegaConf.to_yaml(escaped(values))


def escaped(value: Any) -> Any:
    """A copy in which `${...}` in a label or a path will not be read as an interpolation."""
    if isinstance(value, str | Path):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    return [escaped(item) for item in value] if isinstance(value, list | tuple) else value
