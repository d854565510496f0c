"""Importing one plugin and calling its hooks, so that whatever goes wrong concerns that plugin alone."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from traceback import walk_tb
from zlib import crc32

import pluggy

from zoo import hookspecs
from zoo.config.record import Record
from zoo.errors import ZooError

_DECLARATION = "__zoo_api__"


def registrations(load: Callable[[], object]) -> list[tuple[Record, str]]:
    """The records of the plugin that `load` imports, each with its description. Any failure is a ZooError."""
    try:
        plugin = load()
        _require_version(getattr(plugin, _DECLARATION, 1))
        return _call_hooks(plugin)
    except ZooError:
        raise
    except (Exception, SystemExit) as error:
        # A plugin for another version may not get through its imports.
        for frame, _ in walk_tb(error.__traceback__):
            _require_version(frame.f_globals.get(_DECLARATION, hookspecs.API_VERSION))
        raise ZooError(" ".join(f"{type(error).__name__}: {error}".split())) from error


def import_file(path: Path) -> object:
    """Once in a process, under a name that no other module has."""
    name = f"zoo_file_{crc32(bytes(path)):x}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        if spec is None or spec.loader is None or not path.is_file():
            raise ZooError(f"There is no Python file {path}.")
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _require_version(version: object) -> None:
    if version != hookspecs.API_VERSION:
        raise ZooError(
            f"It is built for version {version!r} of the plugin API, and this zoo has version "
            f"{hookspecs.API_VERSION}. Upgrade whichever is older."
        )


def _call_hooks(plugin: object) -> list[tuple[Record, str]]:
    found: dict[tuple[type[Record], str], tuple[Record, str]] = {}

    def register(base: type[Record], name: str, record: Record, description: str) -> None:
        _require_whole(base, name, record)
        if (base, name) in found:
            raise ZooError(f"It registers {name!r} twice.")
        found[base, name] = replace(record, name=name), str(description)

    manager = pluggy.PluginManager("zoo")
    manager.add_hookspecs(hookspecs)
    manager.register(plugin)
    manager.check_pending()
    for kind, base in hookspecs.KINDS.items():
        hook = getattr(manager.hook, f"zoo_{kind}")
        if hook.get_hookimpls():
            hook(register=partial(register, base))
        elif callable(getattr(plugin, hook.name, None)):
            raise ZooError(f"{hook.name} needs the decorator @hookimpl.")
    return list(found.values())


def _require_whole(base: type[Record], name: str, record: Record) -> None:
    """Lookups read every record of a kind, so one that lacks a part would break them for all."""
    if name == "auto" or not re.fullmatch(r"\w[\w.-]*", name):
        raise ZooError(f"{name!r} cannot be a name. Use letters, digits, '_', '-' and '.', and not 'auto'.")
    if not isinstance(record, base):
        raise ZooError(f"{name!r} must be an instance of {base.__name__}.")
    cls = type(record)
    if cls.__annotations__ and "__dataclass_fields__" not in vars(cls):
        raise ZooError(f"{cls.__name__} needs the decorator @record.")
    if lacking := [key for key in base.__annotations__ if not hasattr(record, key)]:
        raise ZooError(f"{cls.__name__} needs to set {', '.join(lacking)}.")
