"""Finds an adapter's base, also after the two have been moved together."""

import re
from pathlib import Path

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint, Reading, inside, parsing, read_json
from zoo_plugins.formats.peft import SETTINGS

# An optional file: a local base's path as first `recorded` in the settings, and `relative` to the adapter's folder.
LOCATION = "base_location.json"
# The end of the path of a base that was saved inside its adapter.
_OWN = re.compile(r"[/\\]adapter[/\\]base$")


def open_base(folder: Path, recorded: str, reading: Reading) -> tuple[str, Checkpoint]:
    """The base's present name, and the base."""
    name, *others = [reading.base] if reading.base else _candidates(folder, recorded)
    try:
        base = reading.open_base(name)
    except ZooError as error:
        if reading.depth:
            raise
        raise ZooError(
            f"The adapter's base, {name!r}, does not open. Correct base_model_name_or_path in {folder / SETTINGS}, "
            f"or give `zoo convert` --base. {error}"
        ) from None
    for other in others:
        if not _same(base, reading.open_base(other)):
            raise ZooError(
                f"The adapter has moved, and its base may be {other} or {name}, which differ. For the first, delete "
                f"{folder / LOCATION}. For the second, make it base_model_name_or_path in {folder / SETTINGS}."
            )
    return name, base


def _candidates(folder: Path, recorded: str) -> list[str]:
    if _OWN.search(recorded) and (folder / "base").is_dir():
        return [str(folder.resolve() / "base")]
    location = read_json(inside(folder, LOCATION)) if (folder / LOCATION).is_file() else {}
    if location.get("recorded") != recorded:  # The user has named another.
        return [recorded]
    with parsing(folder / LOCATION):
        places = dict.fromkeys(path.resolve() for path in (folder / location["relative"], Path(recorded)))
    return [str(place) for place in places if (place / "config.json").is_file()] or [recorded]


def _same(first: Checkpoint, second: Checkpoint) -> bool:
    alike = first.config == second.config and first.tensors.keys() == second.tensors.keys()
    return alike and all(tensor.equals(second.tensors[name]) for name, tensor in first.tensors.items())
