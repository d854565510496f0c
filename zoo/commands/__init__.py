"""The core's commands, registered like any plugin's."""

from zoo.api import Command, Register, hookimpl


@hookimpl
def zoo_commands(register: Register[Command]) -> None:
    register("train", Command(function="zoo.commands.jobs:train"), "Fine-tune or pretrain a model")
    register("eval", Command(function="zoo.commands.jobs:evaluate"), "Measure a trained model on labelled data")
    register("predict", Command(function="zoo.commands.jobs:predict"), "Write a prediction for each row of a file")
    register("generate", Command(function="zoo.commands.generate:main"), "Continue a prompt, or reply to it")
    register(
        "plan",
        Command(function="zoo.commands.plan:main"),
        "Estimate a training run's memory and disk, and show its phases",
    )
    register("list", Command(function="zoo.commands.listing:main"), "Show what the installed plugins provide")
    register("check", Command(function="zoo.commands.check:main"), "Run the conformance suite on a plugin")
