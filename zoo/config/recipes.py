"""Recipe files: plain YAML of config keys. A run's `config.yaml` is one."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from zoo.config.environment import Expanded
from zoo.config.precision import without_derived
from zoo.config.run import GROUPS, PLUGIN_GROUPS
from zoo.config.yaml_file import read_yaml
from zoo.errors import ZooError
from zoo.registry import Registry


def read_recipe(
    path: Path, text_keys: Collection[str], chosen: Mapping[str, str], registry: Registry
) -> dict[str, Any]:
    """The file as a Hydra config, with the options that it chooses in its defaults list.

    `chosen` are the options that the command line has picked, by group.
    """
    written = read_yaml(path, text_keys)
    if not isinstance(written, dict):
        raise ZooError(f"The recipe {path} must hold `key: value` lines.")
    values = _nested(written, path)
    _check_options(values, path)
    if "hydra" in values:
        # Its callbacks and launchers name code to run, and a recipe may have come with someone else's model.
        raise ZooError(f"The recipe {path} configures Hydra itself. Give those keys on the command line.")
    if isinstance(section := values.get("precision"), dict):
        kernel = values.get("attention_kernel")
        values["precision"] = without_derived(section, str(kernel.get("name") if isinstance(kernel, dict) else kernel))
    options, recipe = split_options(values)
    for group in chosen.keys() & PLUGIN_GROUPS.keys():
        if isinstance(section := recipe.get(group), dict) and options.get(group) != chosen[group]:
            # A model's keys are its sizes, which would undo the choice of another one.
            superseded = (
                section if group == "model" and group in options else _foreign_keys(group, chosen[group], registry)
            )
            recipe[group] = {key: value for key, value in section.items() if key not in superseded}
    defaults = [*recipe.pop("defaults", []), *({f"override /{group}": option} for group, option in options.items())]
    return {"defaults": defaults, **recipe}


def _foreign_keys(group: str, option: str, registry: Registry) -> set[str]:
    """Those that only the group's other options have."""
    keys = {record.name: set(vars(record)) for record in registry.records(PLUGIN_GROUPS[group])}
    return set().union(*keys.values()) - keys[option] if option in keys else set()


def _nested(written: dict[Any, Any], path: Path) -> dict[str, Any]:
    """A key may be dotted, as on the command line. A section whose every line is commented out is left out."""
    values: dict[str, Any] = {}
    for key, value in sorted(written.items(), key=lambda item: "." in str(item[0])):
        if value is None and key in (*GROUPS, "train", "generate", "special_tokens"):
            continue
        *sections, name = str(key).split(".")
        target = values
        for section in sections:
            inner = target.get(section, {})
            target[section] = target = dict(inner) if isinstance(inner, dict) else {"name": inner}
        if name in target:
            raise ZooError(f"The recipe {path} sets {key} twice. Remove one.")
        target[name] = value
    return values


def _check_options(values: dict[str, Any], path: Path) -> None:
    for group in GROUPS:
        if isinstance(section := values.get(group), dict) and not isinstance(section.get("name", ""), str):
            raise ZooError(f"In the recipe {path}, {group}.name is not a name. `zoo train --help` lists them.")
    defaults = values.get("defaults", [])
    if not isinstance(defaults, list) or not all(map(_is_choice, defaults)):
        raise ZooError(f"In the recipe {path}, `defaults` must be a list of names and `group: option` entries.")


def _is_choice(entry: object) -> bool:
    if isinstance(entry, dict) and len(entry) == 1:
        [(group, option)] = entry.items()
        return isinstance(group, str) and isinstance(option, str | None)
    return isinstance(entry, str)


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
    """A copy in which `${...}` in a label or a path will not be read as an interpolation.

    Text from the environment goes back to the interpolation that it came from.
    """
    if isinstance(value, Expanded):
        return value.expression
    if isinstance(value, str | Path):
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(value))
    if isinstance(value, Mapping):
        return {key: escaped(item) for key, item in value.items()}
    return [escaped(item) for item in value] if isinstance(value, list | tuple) else value
