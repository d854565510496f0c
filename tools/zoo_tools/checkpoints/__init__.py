"""`zoo convert`, `zoo inspect` and `zoo diff`."""

from zoo.api import Command, Register, hookimpl


@hookimpl
def zoo_commands(register: Register[Command]) -> None:
    register("convert", Command(function=f"{__name__}.convert:main"), "Change a checkpoint's format, type or shards")
    register("inspect", Command(function=f"{__name__}.inspect:main"), "Show what a checkpoint holds")
    register("diff", Command(function=f"{__name__}.diff:main"), "List the tensors in which two checkpoints differ")
