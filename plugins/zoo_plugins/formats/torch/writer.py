"""Writes the archive that torch.save would, a few rows at a time."""

import pickle
from math import prod
from pathlib import Path
from zipfile import ZipFile

from zoo.checkpoint import Checkpoint, LazyTensor, is_compressed
from zoo_plugins.formats.torch import BUNDLE, STORAGES, Torch
from zoo_plugins.formats.zips import new_member


def write(checkpoint: Checkpoint, path: Path, options: Torch, bundle: str | None) -> None:
    tensors = dict(checkpoint.tensors)
    if checkpoint.architecture and not is_compressed(checkpoint):
        # A state dict has a tied tensor under both its names, on one storage.
        tensors |= {
            second: tensors[first] for second, first in checkpoint.architecture.ties.items() if first in tensors
        }
    keys = {tensor: str(index) for index, tensor in enumerate(dict.fromkeys(tensors.values()))}
    entries = b"".join(_plain(name) + _tensor(tensor, keys[tensor]) for name, tensor in tensors.items())
    state = pickle.PROTO + b"\2" + pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS + pickle.STOP
    with ZipFile(path, "w") as archive:
        records = {"data.pkl": state, "byteorder": b"little", "version": b"3\n"}
        for name, content in (records | ({BUNDLE: bundle.encode()} if bundle else {})).items():
            with new_member(archive, f"model/{name}", len(content)) as file:
                file.write(content)
        for tensor, key in keys.items():
            with new_member(archive, f"model/data/{key}", tensor.nbytes) as file:
                tensor.write(file)


def _tensor(tensor: LazyTensor, key: str) -> bytes:
    storage = STORAGES.get(tensor.dtype.name)
    kind = _global("torch", f"{storage}Storage") if storage else _global("torch.storage", "UntypedStorage")
    reference = _tuple(_plain("storage"), kind, *map(_plain, (key, "cpu", tensor.size if storage else tensor.nbytes)))
    strides = tuple(prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape)))
    arguments = _tuple(
        reference + pickle.BINPERSID,
        *map(_plain, (0, tensor.shape, strides, False)),
        _global("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE,
        b"" if storage else _global("torch", tensor.dtype.name),
    )
    return _global("torch._utils", f"_rebuild_tensor_v{2 if storage else 3}") + arguments + pickle.REDUCE


def _plain(value: object) -> bytes:
    return pickle.dumps(value, 2)[2:-1]


def _global(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE
