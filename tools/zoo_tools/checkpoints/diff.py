"""`zoo diff`."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from zoo.checkpoint import Reading
from zoo.errors import ZooError, one_line
from zoo.registry import Registry
from zoo_tools.checkpoints.compare import differences, named

# Keys of config.json that say nothing about the model.
_INCIDENTAL = {"dtype", "torch_dtype", "transformers_version", "_name_or_path"}


def main(arguments: Sequence[str], registry: Registry) -> None:
    parser = argparse.ArgumentParser(prog="zoo diff", description="Compare two checkpoints in any readable formats.")
    parser.add_argument("first", metavar="A")
    parser.add_argument("second", metavar="B")
    parser.add_argument("--tolerance", type=float, default=0, help="the largest difference that still counts as equal")
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    options = parser.parse_args(arguments)

    reading = Reading(registry)
    first, second = reading.open(options.first), reading.open(options.second)
    # A bare state dict is named as the other side's family names it.
    left = named(first, reading.recognize(first.config or second.config))
    right = named(second, reading.recognize(second.config or first.config))
    found = [item for item in differences(left, right) if item.problem or item.largest > options.tolerance]
    pairs = {key: (value, second.config.get(key)) for key, value in first.config.items() if key not in _INCIDENTAL}
    settings = {key: pair for key, pair in pairs.items() if None not in pair and pair[0] != pair[1]}

    count = len(left | right)
    if options.json:
        # JSON has no infinity.
        rows = json.loads(json.dumps([asdict(item) for item in found]), parse_constant=lambda _: None)
        print(json.dumps({"compared": count, "tensors": rows, "settings": settings}, indent=2))
    else:
        for key, (a, b) in settings.items():
            print(one_line(f"setting {key}: {a!r} and {b!r}"))
        print("\n".join(map(str, found)) or f"All {count} tensors are equal.")
    if found:
        raise ZooError(f"{len(found)} of {count} tensors differ.")
