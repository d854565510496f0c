"""What several formats share: the files beside the weights, shards, and the names that wrappers add."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from zoo.api import ZooError, listed
from zoo.checkpoint import (
    COMPANIONS,
    Checkpoint,
    LazyTensor,
    Reading,
    inside,
    json_text,
    parse_json,
    parsing,
    read_companions,
    read_json,
    shallow,
    write_files,
)

CONFIG = "config.json"
# What torch.compile, DDP, FSDP and activation checkpointing put into names.
_WRAPPERS = {"_orig_mod", "module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


def beside(folder: Path, reading: Reading) -> tuple[dict[str, Any], dict[str, str]]:
    """The config, which is empty if there is none, and the companions."""
    path = reading.config or (inside(folder, CONFIG) if (folder / CONFIG).is_file() else None)
    return read_json(path) if path else {}, read_companions(folder)


def write_beside(checkpoint: Checkpoint, folder: Path) -> None:
    folder.mkdir()
    write_files({**checkpoint.files, **({CONFIG: json_text(checkpoint.config)} if checkpoint.config else {})}, folder)


def bundle(checkpoint: Checkpoint) -> str:
    """The config and the companions as one text, for a format that is a single file."""
    return json.dumps({"config": checkpoint.config, "files": checkpoint.files})


def carried(text: str | None, file: Path, reading: Reading) -> tuple[dict[str, Any], dict[str, str]]:
    """The config and the companions in a file's bundle, or else beside it."""
    if text is None:
        return beside(file.parent, reading)
    content = shallow(parse_json(text, file), file)
    with parsing(file):
        files = {name: str(content["files"][name]) for name in COMPANIONS if name in content["files"]}
        return read_json(reading.config) if reading.config else {**content["config"]}, files


def strays(source: Path, weights: Path, *used: str) -> list[str]:
    """A note on the files in a folder that are neither its weights nor companions."""
    known = {CONFIG, *used, *(name.partition("/")[0] for name in COMPANIONS)}
    own = (".", weights.name, weights.name.partition(".")[0] + "-0", "model.mx8-", "__")
    names = sorted(path.name for path in source.iterdir()) if source.is_dir() else []
    others = [name for name in names if name not in known and not name.startswith(own)]
    return [f"other files: {listed(others)}"] if others else []


def unwrapped(tensors: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
    """Without the wrappers' names. `module` is also an ordinary name, so it goes only from the front."""
    result: dict[str, LazyTensor] = {}
    paths = {name: [part for part in name.split(".") if part == "module" or part not in _WRAPPERS] for name in tensors}
    while paths and all(len(path) > 1 and path[0] == "module" for path in paths.values()):
        paths = {name: path[1:] for name, path in paths.items()}
    for name, path in paths.items():
        if result.setdefault(".".join(path), tensors[name]) is not tensors[name]:
            raise ZooError(f"The checkpoint holds {'.'.join(path)} twice, once as {name}. Remove one of them.")
    return result


def read_shards(index: Path, read: Callable[[Path], dict[str, LazyTensor]]) -> dict[str, LazyTensor]:
    places = read_json(index).get("weight_map")
    if not isinstance(places, dict):
        raise ZooError(f"{index} has no weight_map. Fetch the checkpoint again.")
    tensors: dict[str, LazyTensor] = {}
    for name in sorted(set(map(str, places.values()))):
        shard = read(inside(index.parent, name))
        if repeated := tensors.keys() & shard.keys():
            raise ZooError(f"{min(repeated)} is in two shards of {index.parent}. Fetch the checkpoint again.")
        tensors |= shard
    if missing := places.keys() - tensors.keys():
        raise ZooError(f"{index} lists {listed(sorted(missing))}, which no shard holds. Fetch the checkpoint again.")
    return tensors
