"""The `zoo` command: find the subcommand in the registry, run it, and turn errors into short messages."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from zoo.config.entries import Command
from zoo.errors import ZooError, log_to_terminal, printable
from zoo.registry import Registry


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        collect_seldom()
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    registry = Registry.discover()
    if name in ("-h", "--help"):
        print(_usage(registry))
        return 0
    if name == "--version":
        print(version("zoo-registry"))
        return 0
    if name in ("-sc", "--shell-completion"):
        # Hydra's completion script calls the program without a subcommand.
        name, arguments = "train", [name, *arguments]

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal's encoding may lack a character.
    log_to_terminal()
    try:
        registry.get(Command, name, "command").run(arguments, registry)
    except BrokenPipeError:
        # The reader, such as `head`, has had enough. Python would complain again when it flushes on leaving.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (ZooError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return 0


def collect_seldom() -> None:
    """Importing torch makes a million lasting objects. Searching them for garbage would take a second."""
    gc.set_threshold(20_000, 10, 100)
    atexit.register(gc.freeze)


def _usage(registry: Registry) -> str:
    commands = "\n".join(f"  {entry.record.name:<15}{entry.description}" for entry in registry.entries(Command))
    return f"Usage: zoo COMMAND [ARGUMENTS]\n\nCommands:\n{commands}\n\n`zoo COMMAND --help` describes each one."
