"""The recipe goes to standard output or a file, and the report to standard error."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from zoo.checkpoint.atomic import atomically
from zoo.config.compose import compose
from zoo.config.recipes import recipe_text
from zoo.config.yaml_file import read_yaml
from zoo.errors import ZooError
from zoo.registry import Registry
from zoo_tools.params.recipe import recipe_from

_HEADER = "# From `zoo import-params`. model.name only chooses the family: the keys beside it set the size.\n"


def main(arguments: Sequence[str], registry: Registry) -> None:
    parser = argparse.ArgumentParser(
        prog="zoo import-params", description="Turn a Cerebras params file into a recipe for `zoo train recipe=FILE`."
    )
    parser.add_argument("params", type=Path, help="a legacy or trainer-style YAML file")
    parser.add_argument("-o", "--out", type=Path, help="the recipe file to write; standard output by default")
    parser.add_argument("--overwrite", action="store_true", help="replace that file if it exists")
    parser.add_argument("--synthetic", action="store_true", help="train on generated data instead of the file's")
    options = parser.parse_args(arguments)
    out = options.out
    if out and out.suffix not in (".yaml", ".yml"):
        raise ZooError(f"A recipe's name ends in .yaml. Use --out {out}.yaml.")
    if out and out.exists() and (out.is_dir() or out.samefile(options.params)):
        raise ZooError(f"{out} is a folder, or the params file itself. Choose another name.")
    if out and out.exists() and not options.overwrite:
        raise ZooError(f"{out} exists. Choose another name, or add --overwrite.")

    values = read_yaml(options.params)
    try:
        recipe, findings = recipe_from(values, registry, synthetic=options.synthetic)
        compose([], registry, recipe)
    except ZooError as error:
        raise ZooError(f"{options.params}: {error}") from None

    text = _HEADER + recipe_text(recipe)
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        with atomically(out) as staged:
            staged.write_text(text, encoding="utf-8")
    else:
        print(text, end="")
    for title, lines in (("Skipped: hardware, logging or unused", findings.skipped), ("Note", findings.notes)):
        if lines:
            print("\n  ".join([f"{title}:", *lines]), file=sys.stderr)
    if out:
        print(f"Run it with: zoo train recipe={out}", file=sys.stderr)
