"""The GGUF file. The library's reader takes seconds over a vocabulary, and its writer wants whole tensors."""

import mmap
import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from zoo.api import ZooError
from zoo.checkpoint import LazyTensor, check_size, dtype_of

_PLAIN = {Type.F32: "float32", Type.F16: "float16", Type.BF16: "bfloat16", Type.F64: "float64"}
_PLAIN |= {Type.I8: "int8", Type.I16: "int16", Type.I32: "int32", Type.I64: "int64"}
# By a value's type number: its code in `struct`. Strings and arrays have none.
_CODES, _STRING, _ARRAY = "BbHhIif?  Qqd", 8, 9
_BYTE, _FLOAT = np.dtype(np.uint8), np.dtype(np.float32)


def read_file(path: Path) -> tuple[dict[str, Any], dict[str, LazyTensor]]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:

        def take(size: int) -> bytes:
            if data.tell() + size > len(data):
                raise ValueError("its header runs past its end")
            check_size(data.tell() + size, f"The header of {path}")
            return data.read(size)

        def number(code: str) -> Any:
            return struct.unpack(f"<{code}", take(struct.calcsize(code)))[0]

        def value(kind: int) -> Any:
            if kind == _STRING:
                return take(number("Q")).decode()
            if kind != _ARRAY:
                # The shortest decimal that is this float32, which is what the config said.
                return float(str(np.float32(number("f")))) if _CODES[kind] == "f" else number(_CODES[kind])
            kind, count = number("I"), number("Q")
            if kind == _STRING:
                return [value(kind) for _ in range(count)]
            return np.frombuffer(take(count * struct.calcsize(_CODES[kind])), f"<{_CODES[kind]}").tolist()

        if take(4) != b"GGUF" or number("I") not in (2, 3):
            raise ValueError("it is not little-endian GGUF of version 2 or 3")
        count = number("Q")
        metadata = {value(_STRING): value(number("I")) for _ in range(number("Q"))}
        entries = [
            (value(_STRING), [number("Q") for _ in range(number("I"))][::-1], Type(number("I")), number("Q"))
            for _ in range(count)
        ]
        start = data.tell() + -data.tell() % metadata.get("general.alignment", gguf.GGUF_DEFAULT_ALIGNMENT)
    return metadata, {name: _tensor(path, start + offset, shape, kind) for name, shape, kind, offset in entries}


def _tensor(path: Path, offset: int, shape: list[int], kind: Type) -> LazyTensor:
    if kind in _PLAIN:
        return LazyTensor.in_file(path, offset, shape, dtype_of(_PLAIN[kind]))

    def decode(blocks: np.ndarray) -> np.ndarray:
        try:
            return gguf.quants.dequantize(blocks, kind)
        except NotImplementedError:
            raise ZooError(f"{path} has {kind.name} tensors, which the gguf package cannot decode.") from None

    blocks = LazyTensor.in_file(path, offset, gguf.quant_shape_to_byte_shape(shape, kind), _BYTE)
    return replace(blocks.map(decode, _FLOAT, shape[-1]), encoding=kind.name.lower())


def quantized(tensor: LazyTensor, name: str) -> LazyTensor:
    """The bytes of its q8_0 blocks."""
    values, size = gguf.GGML_QUANT_SIZES[Type.Q8_0]
    if tensor.shape[-1] % values:
        raise ZooError(
            f"{name} has rows of {tensor.shape[-1]}, and q8_0 needs a multiple of {values}. Use --dtype fp16."
        )

    def encode(rows: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            blocks = gguf.quants.quantize(rows.astype(np.float32, copy=False), Type.Q8_0)
        if not np.isfinite(blocks.reshape(-1, size).view(np.float16)[:, 0]).all():
            raise ZooError(f"{name} has values that overflow q8_0. Choose a wider --dtype.")
        return blocks

    return tensor.map(encode, _BYTE, tensor.shape[-1] // values * size)


def write_file(path: Path, metadata: Mapping[str, Any], tensors: Mapping[str, LazyTensor]) -> None:
    """Tensors of bytes are q8_0 blocks."""
    kinds = {name: kind for kind, name in _PLAIN.items()} | {_BYTE.name: Type.Q8_0}
    writer = gguf.GGUFWriter(path, metadata["general.architecture"])
    for key, value in metadata.items():
        if key != "general.architecture":
            writer.add_key_value(
                key, value, gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            )
    for name, tensor in tensors.items():
        writer.add_tensor_info(name, tensor.shape, tensor.dtype, tensor.nbytes, kinds[tensor.dtype.name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("ab") as file:
        for tensor in tensors.values():
            writer.write_padding(file, file.tell())
            tensor.write(file)
        writer.write_padding(file, file.tell())
