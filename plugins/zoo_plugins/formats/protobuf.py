"""ONNX files without holding them in memory. Protobuf's library only parses and serialises whole messages."""

import mmap
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import onnx

from zoo.api import ZooError
from zoo.checkpoint import LazyTensor, check_size, dtype_of, inside, parsing

# Protobuf's limit on a message, less room for a graph.
MAX_INLINE = (1 << 31) - (1 << 26)
# The key of the model's metadata that holds the config and the tokenizer.
BUNDLE = "zoo"

_GRAPH, _METADATA, _INITIALIZER = 7, 14, 5
_FLOAT_DATA, _INT32_DATA, _RAW_DATA = 4, 5, 9
_TYPES = {"float32": 1, "int32": 6, "int64": 7, "float16": 10, "float64": 11, "bfloat16": 16}


def _type_code(name: str, tensor: LazyTensor) -> int:
    if tensor.dtype.name not in _TYPES:
        raise ZooError(f"{name} has the type {tensor.dtype.name}, which zoo does not write to ONNX. Add --dtype.")
    return _TYPES[tensor.dtype.name]


def write_model(
    model: onnx.ModelProto, tensors: Mapping[str, LazyTensor], path: Path, bundle: str | None, *, packed: bool = False
) -> None:
    """Appends `tensors` to the graph's initializers. `packed` puts two halves into each element of int32_data."""
    if bundle:
        model.metadata_props.add(key=BUNDLE, value=bundle)
    packs = {name for name, tensor in tensors.items() if packed and tensor.dtype == np.float16}
    # As a varint, a packed pair takes up to ten bytes.
    size = sum(tensor.nbytes * (2.5 if name in packs else 1) for name, tensor in tensors.items()) + model.ByteSize()
    data = path.with_name(f"{path.name}_data") if size > MAX_INLINE else None
    if data and bundle:
        raise ZooError("The weights exceed the 2 GB that one ONNX file can hold. Give a folder as the destination.")
    graph = model.graph.SerializeToString()
    model.ClearField("graph")
    with path.open("wb") as file:
        # The graph's length comes before it and is known after it, so it is given five bytes, whatever it needs.
        file.write(model.SerializeToString() + _start(_GRAPH, 0) + graph)
        begin = file.tell() - len(graph)
        for name, tensor in tensors.items():
            header = onnx.TensorProto(name=name, dims=tensor.shape, data_type=_type_code(name, tensor))
            if data:
                with data.open("ab") as outside:
                    place = {"location": data.name, "offset": outside.tell(), "length": tensor.nbytes}
                    tensor.write(outside)
                header.data_location = onnx.TensorProto.EXTERNAL
                for key, value in place.items():
                    header.external_data.add(key=key, value=str(value))
            elif name in packs:
                values = tensor.read().reshape(-1)
                header.int32_data.extend(np.pad(values, (0, len(values) % 2)).view(np.int32))
            raw = not data and name not in packs
            encoded = header.SerializeToString() + (_start(_RAW_DATA, tensor.nbytes) if raw else b"")
            file.write(_start(_INITIALIZER, len(encoded) + raw * tensor.nbytes) + encoded)
            if raw:
                tensor.write(file)
        length = file.tell() - begin
        file.seek(begin - len(_start(_GRAPH, 0)))
        file.write(_start(_GRAPH, length))


def _start(field: int, length: int) -> bytes:
    """What comes before a field's bytes."""
    return bytes([field << 3 | 2, *(length >> 7 * n & 127 | 128 * (n < 4) for n in range(5))])


def read_initializers(path: Path) -> tuple[dict[str, LazyTensor], str | None]:
    """The graph's initializers, and the bundle."""
    tensors, bundle = {}, None
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for number, _, start, stop in _fields(data, 0, len(data)):
            if number == _METADATA:
                check_size(stop - start, f"The metadata of {path}")
                entry = onnx.StringStringEntryProto.FromString(data[start:stop])
                bundle = entry.value if entry.key == BUNDLE else bundle
            for inner, _, first, last in _fields(data, start, stop) if number == _GRAPH else ():
                if inner == _INITIALIZER:
                    name, tensor = _initializer(path, data, first, last)
                    tensors[name] = tensor
    return tensors, bundle


def _fields(data: mmap.mmap, position: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """Each field's number, and where its tag starts, its content starts, and it stops."""

    def varint() -> int:
        nonlocal position
        value = 0
        for shift in range(0, 70, 7):
            value, position = value | (data[position] & 127) << shift, position + 1
            if data[position - 1] < 128:
                return value
        raise ValueError("a number is too long")

    while position < end:
        begin, tag = position, varint()
        value = varint() if tag & 7 in (0, 2) else 0
        start, position = position, position + {0: 0, 1: 8, 2: value, 5: 4}[tag & 7]
        if position > end:
            raise ValueError("a field runs past its message")
        yield tag >> 3, begin, start, position


def _initializer(path: Path, data: mmap.mmap, first: int, last: int) -> tuple[str, LazyTensor]:
    header, spans = onnx.TensorProto(), {}
    for number, begin, start, stop in _fields(data, first, last):
        if number in (_FLOAT_DATA, _INT32_DATA, _RAW_DATA):
            spans[number] = start, stop - start
        else:
            check_size(stop - begin, f"A field of {path}")
            header.MergeFromString(data[begin:stop])
    shape, dtype = tuple(header.dims), dtype_of(onnx.helper.tensor_dtype_to_np_dtype(header.data_type).name)
    place = {entry.key: entry.value for entry in header.external_data}
    if place:
        file, offset = inside(path.parent, place["location"]), int(place.get("offset", 0))
        return header.name, LazyTensor.in_file(file, offset, shape, dtype)
    if span := spans.get(_RAW_DATA) or spans.get(_FLOAT_DATA):
        tensor = LazyTensor.in_file(path, span[0], shape, dtype)
        if tensor.nbytes != span[1]:
            raise ValueError(f"{header.name} is not as long as its shape")
        return header.name, tensor
    message = LazyTensor.in_file(path, first, (last - first,), np.dtype(np.uint8))

    def read() -> np.ndarray:
        with parsing(path):
            whole = onnx.TensorProto.FromString(message.read().tobytes())
            # Standard ONNX has one half in each element, and PopART has two.
            if dtype == np.float16 and len(whole.int32_data) == (lazy.size + 1) // 2:
                return np.array(whole.int32_data, np.int32).view(dtype)[: lazy.size].reshape(shape)
            return onnx.numpy_helper.to_array(whole)

    lazy = LazyTensor(shape, dtype, read)
    if min(shape, default=0) < 0 or lazy.size > 2 * (last - first):
        raise ValueError(f"{header.name} is shorter than its shape")
    return header.name, lazy
