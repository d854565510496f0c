"""Composes every option that an installed zoo ships as a file, and compares the script with `python -m zoo`."""

import subprocess
import sys
from pathlib import Path

from zoo.config.compose import compose
from zoo.registry import Registry

registry = Registry.discover()
for path in sorted((Path(__file__).parents[1] / "conf").glob("*/*.yaml")):
    compose([f"{path.parent.name.replace('recipes', 'recipe')}={path.stem}"], registry)

arguments = ["train", "recipe=gpt2-mnli", "out=runs/a", "--cfg", "job"]
script, module = (subprocess.check_output([*start, *arguments]) for start in (["zoo"], [sys.executable, "-m", "zoo"]))
assert script == module
