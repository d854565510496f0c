"""The hooks. Each calls `register(name, record, description)` once for every entry that it provides."""

from collections.abc import Callable

import pluggy

from zoo.config.data import DataConfig
from zoo.config.entries import AttentionConfig, BackendConfig, Command, Recipe
from zoo.config.format import Format
from zoo.config.head import HeadConfig
from zoo.config.model import ModelConfig
from zoo.config.optimizer import OptimizerConfig, ScheduleConfig
from zoo.config.record import R, Record

# Goes up with any change to the public API that can break a plugin. A plugin names its own in `__zoo_api__`.
API_VERSION = 1

hookspec = pluggy.HookspecMarker("zoo")
hookimpl = pluggy.HookimplMarker("zoo")

Register = Callable[[str, R, str], None]

# The hook `zoo_<kind>` takes records of this type.
KINDS: dict[str, type[Record]] = {
    "models": ModelConfig,
    "heads": HeadConfig,
    "backends": BackendConfig,
    "optimizers": OptimizerConfig,
    "schedules": ScheduleConfig,
    "attention_kernels": AttentionConfig,
    "data_sources": DataConfig,
    "formats": Format,
    "recipes": Recipe,
    "commands": Command,
}


@hookspec
def zoo_models(register: Register[ModelConfig]) -> None:
    """Options of `model=`. Any entry of a family also lets that family's checkpoints load."""


@hookspec
def zoo_heads(register: Register[HeadConfig]) -> None:
    """Options of `head=`."""


@hookspec
def zoo_backends(register: Register[BackendConfig]) -> None:
    """Options of `backend=`."""


@hookspec
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    """Options of `optimizer=`."""


@hookspec
def zoo_schedules(register: Register[ScheduleConfig]) -> None:
    """Options of `schedule=`."""


@hookspec
def zoo_attention_kernels(register: Register[AttentionConfig]) -> None:
    """Options of `attention_kernel=`."""


@hookspec
def zoo_data_sources(register: Register[DataConfig]) -> None:
    """Options of `data=`."""


@hookspec
def zoo_formats(register: Register[Format]) -> None:
    """Checkpoint formats that `checkpoint=` reads."""


@hookspec
def zoo_recipes(register: Register[Recipe]) -> None:
    """Options of `recipe=`."""


@hookspec
def zoo_commands(register: Register[Command]) -> None:
    """Subcommands of `zoo`."""
