"""A torch.distributed.checkpoint folder: a pickled index, and each rank's chunks as saved tensors end to end."""

import io
from collections import defaultdict
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from zoo.checkpoint import LazyTensor, check_size, inside, parsing
from zoo_plugins.formats.torch.pickles import load
from zoo_plugins.formats.torch.saved import Saved, dtype_named

# A chunk's corner in its tensor, then its file, start and length.
Chunk = tuple[tuple[int, ...], Path, int, int]


def read_distributed(path: Path) -> dict[Any, Any]:
    """The saved dict, with a lazy tensor for each tensor and None for anything else."""
    check_size(path.stat().st_size, path)
    index = load(io.BytesIO(path.read_bytes()), path).state
    chunks: dict[str, list[Chunk]] = defaultdict(list)
    for key, place in index["storage_data"].items():
        file, start, length = (
            inside(path.parent, place.state["relative_path"]),
            *map(place.state.get, ("offset", "length")),
        )
        if place.state.get("transform_descriptors") or not 0 <= start <= start + length <= file.stat().st_size:
            raise ValueError(f"a chunk in {file.name} is missing or compressed")
        chunks[key.state["fqn"]].append((tuple(map(int, key.state.get("offset") or ())), file, start, length))

    tree: dict[Any, Any] = {}
    for name, entry in index["state_dict_metadata"].items():
        *parents, leaf = (index.get("planner_data") or {}).get(name, [name])
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = None
        if entry.name.endswith("TensorStorageMetadata"):
            shape, dtype = tuple(map(int, entry.state["size"])), dtype_named(entry.state["properties"].state[0])
            if min(shape, default=0) < 0 or prod(shape) * dtype.itemsize > sum(chunk[3] for chunk in chunks[name]):
                raise ValueError(f"{name} lacks chunks")
            branch[leaf] = LazyTensor(shape, dtype, partial(_assemble, path, shape, dtype, chunks[name]))
    return tree


def _assemble(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], chunks: list[Chunk]) -> np.ndarray:
    with parsing(path.parent):
        whole, filled = np.empty(shape, dtype), np.zeros(shape, bool)
        for corner, *place in chunks:
            saved = Saved(*place)  # type: ignore[arg-type]
            part = saved.tensor(saved.tree)
            assert part is not None
            where = tuple(slice(start, start + size) for start, size in zip(corner, part.shape, strict=True))
            whole[where], filled[where] = part.read(), True
        if not filled.all():
            raise ValueError("a tensor lacks chunks")
        return whole
