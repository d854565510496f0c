"""Finds the model's weights in a saved object."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.api import ZooError, listed
from zoo.checkpoint import MAX_DEPTH, Checkpoint, LazyTensor, Reading, parsing
from zoo_plugins.formats.common import carried, read_shards, unwrapped
from zoo_plugins.formats.torch import BUNDLE, DISTRIBUTED, INDEX
from zoo_plugins.formats.torch.distributed import read_distributed
from zoo_plugins.formats.torch.saved import Saved

_NESTS = ("model", "state_dict", "model_state_dict", "module", "app")
_MAX_ENTRIES = 1_000_000


def read(path: Path, reading: Reading) -> Checkpoint:
    if path.name == INDEX:
        checkpoint = Checkpoint({}, read_shards(path, lambda shard: dict(read_file(shard).tensors)), {})
    else:
        checkpoint = read_file(path)
    config, files = carried(checkpoint.files.get(BUNDLE), path, reading)
    return replace(checkpoint, config=config, files=files)


def read_file(path: Path) -> Checkpoint:
    """Its only file is the bundle, if there is one."""
    with parsing(path):
        saved = None if path.name == DISTRIBUTED else Saved(path)
        tree, others = saved.tree if saved else read_distributed(path), []
        while isinstance(tree, dict) and (nests := [key for key in _NESTS if isinstance(tree.get(key), dict)]):
            others += [key for key in tree if key != nests[0]]
            tree = tree.pop(nests[0])
        tensors = {}
        for count, (name, value) in enumerate(_leaves(tree if isinstance(tree, dict) else {})):
            if count > _MAX_ENTRIES:
                raise ValueError(f"more than {_MAX_ENTRIES:,} entries")
            value = saved.tensor(value) if saved else value
            if isinstance(value, LazyTensor) and not name.startswith("optimizer."):
                tensors[name] = value
            else:
                others.append(name.partition(".")[0] if name.startswith("optimizer.") else name)
    if not tensors:
        raise ZooError(f"{path} holds no state dict. Save the model's with torch.save(model.state_dict(), ...).")
    notes = [f"entries besides the weights: {listed(dict.fromkeys(others))}"] if others else []
    return Checkpoint({}, unwrapped(tensors), {BUNDLE: saved.bundle} if saved and saved.bundle else {}, notes)


def _leaves(tree: dict[Any, Any], *path: str) -> Iterator[tuple[str, Any]]:
    if len(path) > MAX_DEPTH:
        raise ValueError(f"more than {MAX_DEPTH} levels")
    for key, value in tree.items():
        if isinstance(value, dict) and value:
            yield from _leaves(value, *path, str(key))
        else:
            yield ".".join([*path, str(key)]), value
