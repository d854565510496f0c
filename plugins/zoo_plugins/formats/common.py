"""What several formats share: the files beside the weights, shards, and the names that wrappers add."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from zoo.api import ZooError, listed
from zoo.checkpoint import Checkpoint, LazyTensor, Reading, inside, json_text, read_companions, read_json, write_files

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
