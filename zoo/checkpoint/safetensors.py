"""One safetensors file, read and written a few rows at a time."""

import json
import os
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from safetensors import SafetensorError, safe_open

from zoo.checkpoint.lazy import LazyTensor, dtype_of
from zoo.errors import ZooError

_MAX_THREADS, _EARLY_BYTES = 4, 1 << 20
# The format's codes, and numpy's names.
_TYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16", "BOOL": "bool"}
_TYPES |= {"F8_E4M3": "float8_e4m3fn", "F8_E5M2": "float8_e5m2", "C64": "complex64"}
_TYPES |= {f"{kind[0].upper()}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)}


def read_tensors(path: Path) -> dict[str, LazyTensor]:
    try:
        with safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in file.offset_keys()}
            headers = {name: (part.get_shape(), part.get_dtype()) for name, part in slices.items()}
    except SafetensorError as error:
        raise ZooError(f"{path} is cut short or damaged ({error}). Fetch it again.") from None
    # The library has checked that the tensors follow the header without gaps.
    with path.open("rb") as raw:
        offset = 8 + int.from_bytes(raw.read(8), "little")
    tensors = {}
    for name, (shape, code) in headers.items():
        if code not in _TYPES:
            raise ZooError(
                f"{name} in {path} has the type {code}, which zoo cannot read. Use an unquantised checkpoint."
            )
        tensors[name] = LazyTensor.in_file(path, offset, shape, dtype_of(_TYPES[code]))
        offset += tensors[name].nbytes
    return tensors


def read_metadata(path: Path) -> dict[str, str]:
    """Of a file that `read_tensors` has accepted."""
    with safe_open(path, "numpy") as file:
        return file.metadata() or {}


def write_tensors(tensors: Mapping[str, LazyTensor], path: Path, **metadata: str) -> None:
    """The library's writer needs every tensor in memory at once."""
    codes = {name: code for code, name in _TYPES.items()}
    # Wide types come first, which keeps every tensor aligned.
    names = sorted(tensors, key=lambda name: -tensors[name].dtype.itemsize)
    header: dict[str, object] = {"__metadata__": {"format": "pt", **metadata}}
    offset, starts = 0, {}
    for name in names:
        tensor, starts[name] = tensors[name], offset
        if tensor.dtype.name not in codes:
            raise ZooError(f"{name} has the type {tensor.dtype.name}, which safetensors lacks. Use another format.")
        header[name] = {
            "dtype": codes[tensor.dtype.name],
            "shape": tensor.shape,
            "data_offsets": [offset, offset + tensor.nbytes],
        }
        offset += tensor.nbytes
    encoded = json.dumps(header).encode()
    encoded += b" " * (-len(encoded) % 8)
    path.write_bytes(len(encoded).to_bytes(8, "little") + encoded)

    def write(name: str) -> None:
        with path.open("r+b") as file:
            file.seek(8 + len(encoded) + starts[name])
            tensors[name].write(file)
            if sys.platform == "linux" and tensors[name].nbytes >= _EARLY_BYTES:
                # New pages set off for the disk, so a sync has little left to do, and those already there are reused.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    # Tensors that come a few rows at a time take little memory each, so several are under way at once.
    with ThreadPoolExecutor(min(_MAX_THREADS, os.cpu_count() or 1)) as threads:
        list(threads.map(write, [name for name in names if tensors[name].rows]))
    for name in names:
        if not tensors[name].rows:
            write(name)
