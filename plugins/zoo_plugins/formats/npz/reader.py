"""Reads each array's header now, and its values when asked."""

from math import prod
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint, LazyTensor, Reading, check_size, parsing
from zoo_plugins.formats.common import carried, unwrapped
from zoo_plugins.formats.npz import BUNDLE
from zoo_plugins.formats.zips import checked, data_offset


def read(path: Path, reading: Reading) -> Checkpoint:
    with ZipFile(path) as archive:
        tensors = {m.filename.removesuffix(".npy"): _array(path, archive, m) for m in archive.infolist()}
    if bundle := tensors.pop(BUNDLE, None):
        check_size(bundle.nbytes, f"The config and tokenizer in {path}")
    config, files = carried(bundle.read().tobytes().decode() if bundle else None, path, reading)
    return Checkpoint(config, unwrapped(tensors), files)


def _array(path: Path, archive: ZipFile, member: ZipInfo) -> LazyTensor:
    with archive.open(member) as file:
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        shape, by_columns, dtype = read_header(file)
        size = file.tell()
        file.seek(0)
        header = file.read(size)
    if dtype.kind not in "biufc":
        raise ZooError(f"{member.filename} in {path} holds {dtype} values, not numbers. Save the archive without it.")
    if min(shape, default=0) < 0 or size + prod(shape) * dtype.itemsize != member.file_size:
        raise ValueError(f"{member.filename} is not as long as its shape")
    if member.compress_type == ZIP_STORED and dtype.isnative and not by_columns:
        return checked(
            LazyTensor.in_file(path, data_offset(archive, member) + size, shape, dtype), path, member, header
        )
    native = dtype.newbyteorder("=")

    def unpack() -> np.ndarray:
        with parsing(path), ZipFile(path) as again, again.open(member.filename) as file:
            return npy.read_array(file).astype(native, copy=False)

    return LazyTensor(shape, native, unpack)
