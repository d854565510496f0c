"""Reads and writes the folder, or a lone safetensors file, one tensor at a time."""

from pathlib import Path

from zoo.api import ZooError
from zoo.checkpoint import (
    Checkpoint,
    LazyTensor,
    Reading,
    inside,
    is_compressed,
    json_text,
    read_metadata,
    read_tensors,
    write_tensors,
)
from zoo_plugins.formats.common import bundle, carried, read_shards, strays, unwrapped, write_beside
from zoo_plugins.formats.hf import COMPRESSED, PLAIN, SUFFIX, weights_in


def read(path: Path, reading: Reading) -> Checkpoint:
    weights = weights_in(path)
    assert weights is not None
    weights = inside(path, weights.name) if path.is_dir() else weights
    tensors = read_shards(weights, read_tensors) if weights.suffix == ".json" else read_tensors(weights)
    config, files = carried(
        read_metadata(path).get("zoo") if path.suffix == SUFFIX and path.is_file() else None, weights, reading
    )
    return Checkpoint(config, unwrapped(tensors), files, strays(path, weights))


def write_file(checkpoint: Checkpoint, path: Path, shard_size: int | None) -> None:
    if shard_size:
        raise ZooError("Shards need a folder. Give one as the destination, or leave --shard-size out.")
    write_tensors(checkpoint.tensors, path, zoo=bundle(checkpoint))


def write_folder(checkpoint: Checkpoint, folder: Path, shard_size: int | None) -> None:
    write_beside(checkpoint, folder)
    stem = COMPRESSED if is_compressed(checkpoint) else PLAIN
    shards: list[dict[str, LazyTensor]] = [{}]
    filled = 0
    for name, tensor in checkpoint.tensors.items():
        if shard_size and filled and filled + tensor.nbytes > shard_size:
            shards.append({})
            filled = 0
        shards[-1][name] = tensor
        filled += tensor.nbytes
    if len(shards) == 1:
        write_tensors(shards[0], folder / f"{stem}.safetensors")
        return
    places: dict[str, str] = {}
    for number, shard in enumerate(shards, 1):
        file = f"{stem}-{number:05}-of-{len(shards):05}.safetensors"
        write_tensors(shard, folder / file)
        places |= dict.fromkeys(shard, file)
    index = {"metadata": {"total_size": sum(t.nbytes for t in checkpoint.tensors.values())}, "weight_map": places}
    (folder / f"{stem}.safetensors.index.json").write_text(json_text(index))
