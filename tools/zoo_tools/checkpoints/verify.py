"""`--verify`."""

from pathlib import Path

from zoo.checkpoint import Checkpoint, Reading, cast, mx8
from zoo.config.format import Format
from zoo.errors import ZooError, listed
from zoo_tools.checkpoints.compare import differences, named

# The error allowed in a format's own 8-bit blocks, relative to the tensor's norm.
_BLOCK_ERROR = 0.03


def verify(written: Checkpoint, format: Format, path: Path, reading: Reading) -> None:
    """Every value must come back as it was, or as the requested type rounds it, and so must the companions."""
    expected, back = mx8.decompress(written), format.select(reading.read(format, path))
    ours, theirs = named(expected, expected.architecture), named(back, reading.recognize(back.config))
    if getattr(format, "dtype", None):
        ours |= {name: cast(ours[name], theirs[name].dtype.name, name) for name in ours.keys() & theirs.keys()}
    problems = [
        str(item)
        for item in differences(ours, theirs)
        if item.problem or theirs[item.name].encoding in (None, *mx8.FORMATS) or not item.relative < _BLOCK_ERROR
    ]
    problems += [f"{name} has changed" for name, text in written.files.items() if back.files.get(name) != text]
    if expected.architecture and back.config.get("model_type") != expected.config.get("model_type"):
        problems.append("the model type has changed")
    if problems:
        raise ZooError(f"The output does not match the source, so it was not kept. {listed(problems, limit=3)}.")
