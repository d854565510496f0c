"""`zoo generate`. A prompt is an argument of its own, so that Hydra never parses it."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from zoo.config.compose import launch
from zoo.config.run import RunConfig
from zoo.errors import ZooError, printable
from zoo.registry import Registry
from zoo.run.failures import explained


def main(arguments: Sequence[str], registry: Registry) -> None:
    """One prompt's reply is printed as it comes. Several prompts, or `data.input`, give a line of JSON for each."""
    parser = argparse.ArgumentParser(prog="zoo generate", add_help=False, allow_abbrev=False)
    parser.add_argument("--prompt", action="append", default=[])
    options, rest = parser.parse_known_args(arguments)

    @explained(Path())
    def job(config: RunConfig) -> None:
        from_file = not options.prompt and getattr(config.data, "input", None)
        if from_file:
            config.data.check("input")
        prompts = options.prompt or ([] if from_file or sys.stdin.isatty() else [sys.stdin.read().removesuffix("\n")])
        if not (from_file or any(prompts)):
            raise ZooError('There is no prompt. Give --prompt "...", set data.input, or pipe one in.')

        from zoo.run.prepare import prepare
        from zoo.run.python import TrainedModel

        prepared = prepare(config, registry, trains=False, owns_process=True)
        model = TrainedModel(prepared)
        if len(prompts) == 1:
            for piece in model.stream(prompts[0]):
                print(printable(piece), end="", flush=True)
            print()
            return
        for table in prepared.inputs.tables("input") if from_file else ():
            prompts = table.texts(
                prepared.inputs.columns.named(table, "text", ["prompt", "instruction", "question", "text"])
            )
        for prompt, text in zip(prompts, model.generate(prompts), strict=True):
            print(printable(json.dumps({"prompt": prompt, "text": text}, ensure_ascii=False)))

    launch("generate", rest, registry, job)
