"""What a conversion may replace."""

from collections.abc import Sequence
from pathlib import Path

from zoo.checkpoint import COMPANIONS
from zoo.checkpoint.atomic import recover
from zoo.config.format import Format
from zoo.errors import ZooError, listed


def claim(destination: Path, overwrite: bool, formats: Sequence[Format]) -> list[Path]:
    """The files in the destination that are no part of a checkpoint, and have to stay."""
    recover(destination)
    if not destination.exists():
        return []
    if not overwrite:
        raise ZooError(f"{destination} exists. Choose another destination, or add --overwrite.")
    if destination.is_file():
        if destination.stat().st_size and not any(format.matches(destination) for format in formats):
            raise ZooError(f"{destination} is not a checkpoint. Choose another destination.")
        return []
    if Path.cwd().is_relative_to(destination):
        raise ZooError(f"{destination} is the current folder, or holds it. Choose a folder inside it.")
    own = {"config.json", *(Path(name).parts[0] for name in COMPANIONS)}
    others = [
        p for p in sorted(destination.iterdir()) if p.name not in own and not any(f.owns(p.name) for f in formats)
    ]
    if folders := [path.name for path in others if path.is_dir()]:
        raise ZooError(f"{destination} holds more than a checkpoint: {listed(folders)}. Choose another destination.")
    return others


def check_apart(destination: Path, sources: Sequence[Path]) -> None:
    for source in sources:
        places = {source.resolve(), source.parent.resolve() / source.name}
        within = destination.exists() and any(map(destination.is_relative_to, places))
        if within or any(place.is_relative_to(destination) for place in places):
            raise ZooError(f"Writing {destination} would change the source, {source}. Choose another destination.")
