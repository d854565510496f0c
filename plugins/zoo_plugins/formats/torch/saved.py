"""One result of torch.save: a zip archive, or the plain stream of releases before 1.6."""

import io
import mmap
from math import prod
from pathlib import Path
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np

from zoo.api import ZooError
from zoo.checkpoint import LazyTensor, dtype_of
from zoo_plugins.formats.torch import BUNDLE, NEWER_TYPES, STORAGES
from zoo_plugins.formats.torch.pickles import Object, load
from zoo_plugins.formats.zips import checked, data_offset, small_member

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_TYPES = {f"torch.{storage}Storage": name for name, storage in STORAGES.items()}
_TYPES |= {f"torch.{name}": name for name in (*STORAGES, *NEWER_TYPES)}
# The most values in a tensor that only repeats a smaller storage.
_MAX_EXPANDED = 1 << 26


def dtype_named(of: Object) -> np.dtype[Any]:
    if of.name not in _TYPES:
        raise ZooError(f"The checkpoint has a tensor of {of.name}, which zoo cannot read. Use an unquantised one.")
    return dtype_of(_TYPES[of.name])


def _key(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError("a storage has no name")
    return value


class _Window(io.RawIOBase):
    """A stretch of a mapped file, as a file."""

    def __init__(self, data: mmap.mmap, start: int, length: int) -> None:
        self._data, self._start, self._length, self._position = data, start, length, 0

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, (0, self._position, self._length)[whence] + offset)
        return self._position

    def read(self, size: int = -1) -> bytes:
        stop = self._length if size < 0 else min(self._position + size, self._length)
        data = self._data[self._start + self._position : self._start + stop]
        self._position += len(data)
        return data


class Saved:
    """`tree` is the saved object, in which each tensor is still an `Object`."""

    tree: Any
    bundle: str | None = None

    def __init__(self, path: Path, start: int = 0, length: int | None = None) -> None:
        self._path = path
        # By key: where a storage's bytes start, how many they are, and their member of the archive.
        self._storages: dict[str, tuple[int, int, ZipInfo | None]] = {}
        self._tensors: dict[object, LazyTensor] = {}
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            if data[start : start + 2] == b"PK":
                self._read_archive(ZipFile(_Window(data, start, length or len(data))), start)
            else:
                self._read_stream(data)

    def tensor(self, value: Any) -> LazyTensor | None:
        """Equal views of one storage give one object, which keeps them tied."""
        if not (isinstance(value, Object) and value.name.startswith("torch._utils._rebuild_tensor")):
            return None
        storage, first, sizes, steps = value.arguments[:4]
        key, shape, strides = _key(storage.arguments[2]), tuple(map(int, sizes)), tuple(map(int, steps))
        dtype = dtype_named(value.arguments[6] if value.name.endswith("v3") else storage.arguments[1])
        if not value.name.endswith("v3") and any(value.arguments[6:]):
            raise ValueError("a tensor is stored as a negated or conjugate view")
        view = key, int(first), shape, strides, dtype
        if view not in self._tensors:
            self._tensors[view] = self._view(*view)
        return self._tensors[view]

    def _view(
        self, key: str, first: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> LazyTensor:
        offset, size, member = self._storages[key]
        axes = list(zip(shape, strides, strict=True))
        span = 1 + sum((length - 1) * stride for length, stride in axes) if prod(shape) else 0
        if min(0, first, *shape, *strides) or (first + span) * dtype.itemsize > size:
            raise ValueError("a tensor lies outside its storage")
        offset += first * dtype.itemsize
        if not span or all(length == 1 or stride == prod(shape[n + 1 :]) for n, (length, stride) in enumerate(axes)):
            tensor = LazyTensor.in_file(self._path, offset, shape, dtype)
            return checked(tensor, self._path, member) if member else tensor
        if prod(shape) > max(span, _MAX_EXPANDED):
            raise ValueError("a tensor is far larger than its storage")
        flat = LazyTensor.in_file(self._path, offset, (span,), dtype)
        steps = [stride * dtype.itemsize if length > 1 else 0 for length, stride in axes]
        return LazyTensor(shape, dtype, lambda: np.ndarray(shape, dtype, flat.read().view(np.uint8), 0, steps).copy())

    def _read_archive(self, archive: ZipFile, start: int) -> None:
        members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
        if "byteorder" in members and small_member(archive, members["byteorder"].filename) != b"little":
            raise ZooError(f"{self._path} was saved on a big-endian machine. Load and save it again with torch here.")
        self.tree = load(io.BytesIO(small_member(archive, members["data.pkl"].filename)), self._path)
        if BUNDLE in members:
            self.bundle = small_member(archive, members[BUNDLE].filename).decode()
        for name, member in members.items():
            if name.startswith("data/") and member.compress_type != ZIP_STORED:
                raise ZooError(f"{self._path} has been compressed. Load and save it again with torch.")
            self._storages[name.removeprefix("data/")] = start + data_offset(archive, member), member.file_size, member

    def _read_stream(self, data: mmap.mmap) -> None:
        """Five pickles, then each storage's count of values and its bytes."""
        references: list[Any] = []
        if load(data, self._path) != _OLD_MAGIC:
            raise ValueError("torch.save did not write it")
        _, system, self.tree, keys = (load(data, self._path, references) for _ in range(4))
        if not system["little_endian"] or any(reference[5] for reference in references):
            raise ValueError("it is big-endian, or has views of storages")
        sizes = {_key(reference[2]): dtype_named(reference[1]).itemsize for reference in references}
        offset = data.tell()
        for key in map(_key, keys):
            size = int.from_bytes(data[offset : offset + 8], "little") * sizes[key]
            self._storages[key] = offset + 8, size, None
            offset += 8 + size
        if offset > len(data):
            raise ValueError("its last storage is missing")
