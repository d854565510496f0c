"""Reads and writes the folder, one tensor at a time."""

import json
from pathlib import Path

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint, LazyTensor, parse_json, read_companions, read_tensors, read_text, write_tensors
from zoo_plugins.formats.hf import INDEX, WEIGHTS


def read(folder: Path) -> Checkpoint:
    config = parse_json(read_text(folder / "config.json"), folder / "config.json")
    tensors: dict[str, LazyTensor] = {}
    for path in [folder / WEIGHTS] if (folder / WEIGHTS).is_file() else _shards(folder):
        shard = read_tensors(path)
        if repeated := tensors.keys() & shard.keys():
            raise ZooError(f"{min(repeated)} is in two shards of {folder}. Fetch the checkpoint again.")
        tensors |= shard
    return Checkpoint(config, tensors, read_companions(folder))


def write(checkpoint: Checkpoint, folder: Path) -> None:
    folder.mkdir()
    config = json.dumps(checkpoint.config, indent=2, ensure_ascii=False) + "\n"
    for name, text in {**checkpoint.files, "config.json": config}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    write_tensors(checkpoint.tensors, folder / WEIGHTS)


def _shards(folder: Path) -> list[Path]:
    index = parse_json(read_text(folder / INDEX), folder / INDEX).get("weight_map")
    if not isinstance(index, dict):
        raise ZooError(f"{folder / INDEX} has no weight_map. Fetch the checkpoint again.")
    names = sorted({str(name) for name in index.values()})
    for name in names:
        if Path(name).name != name or not (folder / name).is_file():
            raise ZooError(
                f"{folder / INDEX} names the shard {name!r}, which is not in that folder. Fetch the checkpoint again."
            )
    return [folder / name for name in names]
