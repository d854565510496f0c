"""`zoo list`. It pads its own columns, because importing a table library would double its run time."""

import argparse
import json
from collections.abc import Sequence

from zoo.errors import ZooError, printable, suggest
from zoo.hookspecs import KINDS
from zoo.registry import Plugin, Registry


def main(arguments: Sequence[str], registry: Registry) -> None:
    kinds = [*KINDS, "plugins"]
    parser = argparse.ArgumentParser(prog="zoo list", description="Show what the installed plugins provide.")
    parser.add_argument("kind", nargs="?", help=f"one of {', '.join(kinds)}; all by default")
    parser.add_argument("--json", action="store_true", help="print a JSON list")
    options = parser.parse_args(arguments)
    if options.kind and options.kind not in kinds:
        raise ZooError(f"Cannot list {options.kind!r}. {suggest(options.kind, kinds)}")

    sections = {kind: _rows(kind, registry) for kind in ([options.kind] if options.kind else kinds)}
    rows = [row for section in sections.values() for row in section]
    if options.json:
        print(json.dumps(rows, indent=2))
        return
    name, provider = (max((len(row[column]) for row in rows), default=0) for column in ("name", "provider"))
    for kind, section in sections.items():
        print(kind)
        for row in section:
            print(printable(f"  {row['name']:<{name}}  {row['provider']:<{provider}}  {row['description']}"))


def _rows(kind: str, registry: Registry) -> list[dict[str, str]]:
    if kind == "plugins":
        rows = [(plugin.name, plugin.provider, _status(plugin)) for plugin in registry.plugins]
    else:
        rows = [(entry.record.name, entry.provider, entry.description) for entry in registry.entries(KINDS[kind])]
    return [{"kind": kind, "name": name, "provider": provider, "description": text} for name, provider, text in rows]


def _status(plugin: Plugin) -> str:
    status = plugin.problem or (f"loaded, version {plugin.version}" if plugin.version else "loaded")
    return status + ("; it imports torch, which slows every command" if plugin.slow else "")
