"""Writes an uncompressed archive, a few rows at a time."""

from pathlib import Path
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint, LazyTensor
from zoo_plugins.formats.npz import BUNDLE, Npz
from zoo_plugins.formats.zips import new_member


def write(checkpoint: Checkpoint, path: Path, options: Npz, bundle: str | None) -> None:
    tensors = dict(checkpoint.tensors)
    if bundle:
        tensors[BUNDLE] = LazyTensor.of(np.frombuffer(bundle.encode(), np.uint8))
    with ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            if not hasattr(np, tensor.dtype.name):
                raise ZooError(f"{name} has the type {tensor.dtype.name}, which numpy lacks. Add --dtype fp32.")
            with new_member(archive, f"{name}.npy", tensor.nbytes) as file:
                header = {"descr": tensor.dtype.str, "fortran_order": False, "shape": tensor.shape}
                npy.write_array_header_1_0(file, header)
                tensor.write(file)
