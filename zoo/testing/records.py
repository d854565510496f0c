"""What can be checked of any record, and of the kinds that need no model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pkgutil import resolve_name

from omegaconf import OmegaConf

from zoo.config.compose import compose
from zoo.config.entries import Command, Recipe
from zoo.config.format import Format
from zoo.config.optimizer import CompoundSchedule, ScheduleConfig
from zoo.config.record import Record
from zoo.config.run import PLUGIN_GROUPS
from zoo.config.validate import parse
from zoo.hookspecs import KINDS
from zoo.testing.bench import Bench, require


def entries_can_be_chosen(bench: Bench, everything: Mapping[str, Sequence[Record]]) -> None:
    """No other plugin has taken the name, and the settings get through a config as they are."""
    for kind, found in everything.items():
        for record in found:
            bench.registry.get(KINDS[kind], record.name, "name")
            if KINDS[kind] in PLUGIN_GROUPS.values():
                values = OmegaConf.to_container(OmegaConf.create(asdict(record)))
                assert isinstance(values, dict)
                parse(type(record), {str(key): value for key, value in values.items()}, record.name)


def rates_are_finite(bench: Bench, schedule: ScheduleConfig) -> None:
    for total in (1, 2, 100) if not isinstance(schedule, CompoundSchedule) or schedule.pieces else ():
        for done in range(total):
            rate = schedule.rate(1, done, total)
            require(0 <= rate < math.inf, f"After {done} of {total} steps the rate is {rate}.")


def claims_no_empty_folder(bench: Bench, stored: Format) -> None:
    require(not stored.matches(bench.folder), "It takes an empty folder for a checkpoint, and so hides other formats.")


def composes(bench: Bench, recipe: Recipe) -> None:
    compose([f"recipe={recipe.name}"], bench.registry)


def function_exists(bench: Bench, command: Command) -> None:
    require(callable(resolve_name(command.function)), f"{command.function} is not a function.")
