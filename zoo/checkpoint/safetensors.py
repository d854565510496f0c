"""One safetensors file, read and written a tensor at a time."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from zoo.checkpoint.lazy import LazyTensor
from zoo.errors import ZooError

# The format's codes, and numpy's names.
_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool"}
_TYPES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


def read_tensors(path: Path) -> dict[str, LazyTensor]:
    try:
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            headers = {name: (part.get_shape(), part.get_dtype()) for name, part in slices.items()}
    except SafetensorError as error:
        raise ZooError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None
    for name, (_, code) in headers.items():
        if code == "BF16":
            import ml_dtypes  # noqa: F401 - teaches numpy the type, and is too slow to import for every checkpoint.
        if code not in _TYPES:
            raise ZooError(
                f"{name} in {path} has the type {code}, which zoo cannot read. Use an unquantised checkpoint."
            )
    return {
        name: LazyTensor(tuple(shape), np.dtype(_TYPES[code]), partial(_read, path, name))
        for name, (shape, code) in headers.items()
    }


def _read(path: Path, name: str) -> np.ndarray:
    # Opened for each tensor, so that the file's pages do not stay mapped into the process.
    with safe_open(path, "numpy") as file:
        return file.get_tensor(name)


def write_tensors(tensors: Mapping[str, LazyTensor], path: Path) -> None:
    """The library's writer needs every tensor in memory at once."""
    codes = {name: code for code, name in _TYPES.items()}
    # Wide types come first, which keeps every tensor aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name in names:
        tensor = tensors[name]
        header[name] = {
            "dtype": codes[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    with path.open("wb") as file:
        file.write(len(encoded).to_bytes(8, "little") + encoded)
        for name in names:
            file.write(np.ascontiguousarray(tensors[name].read()).reshape(-1).view(np.uint8).data)
