"""The recipes that are installed with the configs."""

from pathlib import Path

import zoo_conf
from zoo.api import Recipe, Register, hookimpl


@hookimpl
def zoo_recipes(register: Register[Recipe]) -> None:
    folder = Path(zoo_conf.__file__).parent / "recipes"
    register("gpt2-mnli", Recipe(path=folder / "gpt2-mnli.yaml"), "GPT-2 on MNLI, as Graphcore's example trains it")
