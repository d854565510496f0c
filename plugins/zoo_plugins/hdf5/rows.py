"""A file's `data` is one stream of tokens [N], or examples [n, 3, L] whose labels are already shifted."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import h5py
import hdf5plugin  # noqa: F401  Registers the compression filters.
import numpy as np

from zoo.api import ZooError
from zoo.checkpoint import read_json
from zoo_plugins.hdf5 import LAYOUT_FILE

_FEATURES = ("input_ids", "attention_mask", "labels")
# Values read at a time.
_SLICE = 1 << 20


def token_rows(paths: Sequence[Path], length: int, vocab_size: int) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Streams run on from one file into the next, and a last window that is not full is left out."""
    stream = np.empty(0, np.int64)
    for path in paths:
        order = _feature_order(path)
        for first, values in _slices(path):
            if values.ndim == 3:
                for index, example in enumerate(values[:, order], first + 1):
                    yield _row(f"{path}, example {index}", *example, length=length, vocab_size=vocab_size)
                continue
            stream = np.concatenate([stream, values])
            while len(stream) > length:
                ids, labels, stream = stream[:length], stream[1 : length + 1], stream[length:]
                yield _row(str(path), ids, np.ones_like(ids), labels, length=length, vocab_size=vocab_size)


def _feature_order(path: Path) -> list[int]:
    layout = path.with_name(LAYOUT_FILE)
    names = read_json(layout).get("features", _FEATURES) if layout.exists() else _FEATURES
    if not isinstance(names, list | tuple) or sorted(map(str, names)) != sorted(_FEATURES):
        raise ZooError(f"{layout} lists other features than {', '.join(_FEATURES)}. Prepare the data with only those.")
    return [names.index(name) for name in _FEATURES]


def _slices(path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Each with the index of its first entry."""
    try:
        with h5py.File(path, "r") as file:
            data = _data(path, file)
            count = file.attrs.get("n_examples", len(data)) if data.ndim == 3 else len(data)
            if not isinstance(count, int | np.integer) or not 0 <= count <= len(data):
                raise ZooError(f"{path} claims {count} examples, but holds {len(data)}. Prepare it again.")
            step = _SLICE // data[0].size if count else 1
            for first in range(0, count, step):
                yield first, data[first : min(first + step, count)].astype(np.int64)
    except OSError as error:
        raise ZooError(f"Cannot read {path} as HDF5: {error}. Check the file, or prepare it again.") from None


def _data(path: Path, file: h5py.File) -> h5py.Dataset:
    # Links, virtual datasets and external storage would all read other files.
    data = file["data"] if isinstance(file.get("data", getlink=True), h5py.HardLink) else None
    if not isinstance(data, h5py.Dataset) or data.is_virtual or data.external or data.dtype.kind not in "iu":
        raise ZooError(f"{path} has no dataset `data` of integers stored in the file itself. Prepare it again.")
    if data.ndim != 1 and not (data.ndim == 3 and data.shape[1] == 3 and 0 < 3 * data.shape[2] <= _SLICE):
        raise ZooError(
            f"{path} holds data of the shape {data.shape}, and zoo reads [tokens] or [examples, 3, length]. "
            "Prepare it without use_vsl or further features."
        )
    return data


def _row(
    place: str, ids: np.ndarray, mask: np.ndarray, labels: np.ndarray, *, length: int, vocab_size: int
) -> tuple[str, dict[str, np.ndarray]]:
    """The mask weighs the loss and hides nothing, so only what follows the last target can go."""
    targets = np.flatnonzero(mask)
    end = targets[-1] + 1 if len(targets) else 0
    if (mask[targets] != 1).any():
        raise ZooError(f"{place}: attention_mask holds values other than 0 and 1. Prepare the data again.")
    used = np.concatenate([ids[:end], labels[targets]])
    if ((used < 0) | (used >= vocab_size)).any():
        raise ZooError(f"{place}: a token lies outside the model's vocabulary of {vocab_size}. Use the data's model.")
    if end > length:
        raise ZooError(f"{place}: its {end} tokens exceed data.max_length={length}. Set that to {len(ids)}.")
    return place, {"text": ids[:end].astype(np.int32), "next": np.where(mask, labels, -1)[:end].astype(np.int32)}
