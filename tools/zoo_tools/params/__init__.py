"""`zoo import-params`."""

from zoo.api import Command, Register, hookimpl


@hookimpl
def zoo_commands(register: Register[Command]) -> None:
    command = Command(function="zoo_tools.params.command:main")
    register("import-params", command, "Turn a Cerebras params file into a recipe")
