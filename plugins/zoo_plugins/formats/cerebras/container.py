"""The .mdl file: a nested dict, flattened into HDF5 under dotted names. Its pickled parts are never read."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import hdf5plugin  # noqa: F401 - registers the LZ4 filter.
import numpy as np

from zoo.api import ZooError
from zoo.checkpoint import LazyTensor, dtype_of, parsing
from zoo_plugins.formats.cerebras import BUNDLE

_METADATA, _VERSION = ".__metadata__", 0.5
_TYPE_CODES = {"bool": 1, "int16": 3, "int32": 4, "int64": 5, "uint8": 6}
_TYPE_CODES |= {"float16": 10, "float32": 11, "float64": 12, "bfloat16": 15}
# No filter shrinks data more than this.
_MAX_RATIO = 2000


class Unsupported(str):
    """In place of a leaf that is neither a stored tensor nor a plain value: the name of its kind."""


def read_leaves(path: Path) -> tuple[dict[str, Any], str | None]:
    """Lazy tensors and plain values by name, and the bundle."""
    with h5py.File(path, locking=False) as file:
        version = float(file.attrs.get("__version__", 0.1))
        if version > _VERSION:
            raise ZooError(f"{path} has the container version {version}, and zoo reads up to {_VERSION}. Upgrade zoo.")
        if version == _VERSION and not file.attrs.get("__SUCCESS__"):
            raise ZooError(f"{path} was not written to its end. Use an earlier checkpoint.")
        leaves: dict[str, Any] = {}
        links, tensors = {}, dict[object, LazyTensor]()
        for name, dataset, about in (_entries if version == _VERSION else _old_entries)(file):
            if "key" in about and not about.get("filepath"):
                links[name] = unquote(about["key"])
            elif dataset is not None and "dtypes" in about:
                leaves[name] = tensors.setdefault(
                    dataset.id, _tensor(path, dataset, "torch.bfloat16" in about["dtypes"])
                )
            elif about["__TYPE__"].startswith(("Scalar", "String", "None")):
                leaves[name] = about.get("scalar_value", about.get("string_value"))
            else:
                leaves[name] = Unsupported(about["__TYPE__"])
        return leaves | {name: leaves[target] for name, target in links.items()}, file.attrs.get(BUNDLE)


def _entries(file: h5py.File) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    for key, text in file.attrs.items():
        if key.endswith(_METADATA):
            name, about = key.removesuffix(_METADATA), json.loads(text).get(key, {"__TYPE__": "nested"})
            yield name, _dataset(file, name) if about["__TYPE__"] == "TorchTensorSerializer" else None, about


def _old_entries(file: h5py.File) -> Iterator[tuple[str, Any, dict[str, Any]]]:
    """In the terms of version 0.5."""
    for key in file:
        dataset = _dataset(file, key)
        about = dict(dataset.attrs)
        flags = [flag for flag in ("none", "string", "scalar", "constructible") if about.get(f"is_{flag}")]
        about["__TYPE__"] = kind = about.get("__H5_TYPE__", flags[0].title() if flags else "TorchTensor")
        if kind.startswith(("TorchTensor", "NumpyArray")):
            about["dtypes"] = ["torch.bfloat16"] if about.get("is_bfloat16") else []
        elif kind.startswith("Scalar") and dataset.size == 1:
            about["scalar_value"] = dataset[()].item()
        yield unquote(key), dataset, about


def _dataset(file: h5py.File, name: str) -> h5py.Dataset:
    if "/" in name or not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is not in the file itself")
    if file[name].external or file[name].is_virtual:
        raise ValueError(f"{name} is kept in another file")
    return file[name]


def _tensor(path: Path, dataset: h5py.Dataset, is_bfloat16: bool) -> LazyTensor:
    name, shape = dataset.name, dataset.shape
    dtype = dtype_of("bfloat16") if is_bfloat16 else dataset.dtype
    sound = dataset.dtype.kind in "biuf" and dataset.dtype.isnative and dtype.itemsize == dataset.dtype.itemsize
    if not sound or dataset.nbytes > _MAX_RATIO * dataset.id.get_storage_size():
        raise ValueError(f"{name} does not hold the values that it declares")
    if (offset := dataset.id.get_offset()) is not None:
        return LazyTensor.in_file(path, offset, shape, dtype)

    def read() -> np.ndarray:
        with parsing(path), h5py.File(path, locking=False) as file:
            return np.asarray(file[name][()]).view(dtype)

    return LazyTensor(shape, dtype, read)


def write_tree(tree: dict[str, Any], path: Path, bundle: str | None) -> None:
    """Version 0.5, uncompressed. Names that share a tensor share a dataset."""
    datasets: dict[LazyTensor, h5py.Dataset] = {}
    # Before release 1.8 of HDF5, adding an attribute takes longer the more there are.
    with h5py.File(path, "w", libver=("v108", "v108"), locking=False) as file:
        file.attrs.update(
            {"__version__": _VERSION, "__cstorch_version__": "2.6.0", "__spec__": json.dumps(_spec(tree))}
        )
        for name, value in _flattened(tree):
            about = _describe(name, value)
            if isinstance(value, LazyTensor) and value in datasets:
                file[name] = datasets[value]
            elif isinstance(value, LazyTensor):
                stored = np.dtype(np.int16) if value.dtype.name == "bfloat16" else value.dtype
                datasets[value], start = file.create_dataset(name, value.shape, stored), 0
                datasets[value].attrs.update(about)
                for piece in value.pieces():
                    datasets[value][start : start + len(piece)] = piece.view(stored)
                    start += len(piece)
            entry = {"__spec__": _spec({name: value}), "__objects__": [name], name + _METADATA: about}
            file.attrs[name + _METADATA] = json.dumps(entry)
        file.attrs.update({**({BUNDLE: bundle} if bundle else {}), "__SUCCESS__": True})


def _describe(name: str, value: object) -> dict[str, Any]:
    if isinstance(value, LazyTensor):
        if value.dtype.name not in _TYPE_CODES:
            raise ZooError(f"{name} has the type {value.dtype.name}, which the cerebras format lacks. Add --dtype.")
        types = {"dtypes": [f"torch.{value.dtype.name}"], "rtfx_dtypes": [_TYPE_CODES[value.dtype.name]]}
        flags = {"__TORCH__": True, "__NUMPY__": True, "compressed": False}
        return {"__TYPE__": "TorchTensorSerializer", "shapes": [value.shape], **types, **flags}
    kind = "string" if isinstance(value, str) else "scalar"
    return {"__TYPE__": f"{kind.title()}Serializer", f"{kind}_value": value, "__NONE__": True}


def _flattened(tree: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | list):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _flattened(value, *path, str(key))
    else:
        yield ".".join(path), tree


def _spec(tree: Any) -> list[Any]:
    """The tree with a star for each leaf, and its structure as torch's pytree serialises it."""

    def parts(item: Any) -> tuple[Any, dict[str, Any]]:
        if not isinstance(item, dict | list):
            return "*", {"type": None, "context": None, "children_spec": []}
        keys = list(item) if isinstance(item, dict) else None
        children = [parts(child) for child in (item.values() if isinstance(item, dict) else item)]
        stars, nodes = [child[0] for child in children], [child[1] for child in children]
        node = {"type": f"builtins.{type(item).__name__}", "context": json.dumps(keys), "children_spec": nodes}
        return stars if keys is None else dict(zip(keys, stars, strict=True)), node

    skeleton, node = parts(tree)
    return [skeleton, json.dumps([1, node])]
