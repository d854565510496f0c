"""mx8: each block of 32 values along a matrix's input axis is 32 one-byte floats and one power-of-two scale.

A value is `values(format)[code] * SCALES[scale]`. A last block that is shorter has its own scale and no padding.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from zoo.checkpoint.lazy import Checkpoint, LazyTensor, dtype_of
from zoo.errors import ZooError

BLOCK = 32
# Name -> the type of its elements, and their largest exponent and value.
FORMATS = {"mx8-e4m3": ("float8_e4m3fn", 8, 448.0), "mx8-e3m4": ("float8_e3m4", 3, 15.5)}
# E8M0. The last byte marks a block with a value that is not finite.
SCALES = np.append(2.0 ** np.arange(-127, 128), np.nan).astype(np.float32)

_METHOD = "zoo-mx8"
_FLOAT, _BYTE = np.dtype(np.float32), np.dtype(np.uint8)


@cache
def values(format: str) -> np.ndarray:
    """The float32 value of each of the 256 codes."""
    return np.arange(256, dtype=np.uint8).view(dtype_of(FORMATS[format][0])).astype(np.float32)


@cache
def _codes(format: str) -> np.ndarray:
    """The saturated code for each upper half of a float32."""
    element, _, largest = FORMATS[format]
    floats = np.nan_to_num((np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32))
    return floats.clip(-largest, largest).astype(dtype_of(element)).view(np.uint8)


def encode(array: np.ndarray, format: str, axis: int = -1) -> tuple[np.ndarray, np.ndarray]:
    """uint8 codes in the array's shape, and uint8 scales with one entry for each block along `axis`.

    Elements round to nearest, ties to even, and saturate.
    """
    moved = np.moveaxis(array, axis, -1)
    width = moved.shape[-1]
    rows = moved.reshape(-1, width)
    codes, scales = np.empty(rows.shape, np.uint8), np.empty((len(rows), _blocks(width)), np.uint8)
    step = max(1, (1 << 16) // width)
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        padded = np.zeros((len(rows[part]), _blocks(width) * BLOCK), np.float32)
        padded[:, :width] = rows[part]
        bits = padded.reshape(-1).view(np.uint32)
        exponents = np.maximum.reduceat(bits << 1, np.arange(0, len(bits), BLOCK)) >> 24
        scale = np.maximum(exponents, FORMATS[format][1]) - FORMATS[format][1]
        scales[part] = np.where(exponents == 255, 255, scale).reshape(len(padded), -1)
        with np.errstate(invalid="ignore"):
            padded.reshape(-1, BLOCK)[:] *= SCALES[254 - scale, None]
        # The lower half only ever breaks a tie, so whether it is zero is folded into the upper half's last bit.
        bits |= (bits & 0xFFFF) + 0xFFFF
        codes[part] = _codes(format).take(bits >> 16).reshape(padded.shape)[:, :width]
    codes, scales = (
        np.ascontiguousarray(np.moveaxis(part.reshape(*moved.shape[:-1], part.shape[1]), -1, axis))
        for part in (codes, scales)
    )
    return codes, scales


def decode(codes: np.ndarray, scales: np.ndarray, format: str, axis: int = -1) -> np.ndarray:
    result = values(format)[codes]
    factors = np.moveaxis(SCALES[scales].repeat(BLOCK, axis), axis, -1)
    np.moveaxis(result, axis, -1)[:] *= factors[..., : codes.shape[axis]]
    return result


def compress(checkpoint: Checkpoint, chosen: Mapping[str, tuple[str, int]]) -> Checkpoint:
    """The stored form. `chosen` gives a format and the input axis for stored names; see `KeyTable.is_transposed`.

    Each becomes `<name>.codes` and `<name>.scales`. Opening the checkpoint decodes them again.
    """

    @lru_cache(maxsize=1)
    def encoded(name: str) -> tuple[np.ndarray, np.ndarray]:
        source, (format, axis) = checkpoint.tensors[name], chosen[name]
        by_rows = axis % len(source.shape) > 0
        parts = [encode(piece, format, axis) for piece in (source.pieces() if by_rows else [source.read()])]
        codes, scales = map(np.concatenate, zip(*parts, strict=True))
        if (scales == 255).any():
            raise ZooError(f"{name} has values that are not finite, which {format} cannot hold. Use another type.")
        return codes, scales

    def stored(name: str, tensor: LazyTensor) -> dict[str, LazyTensor]:
        if name not in chosen:
            return {name: tensor}
        return {
            f"{name}.codes": LazyTensor(tensor.shape, _BYTE, lambda: encoded(name)[0]),
            f"{name}.scales": LazyTensor(_scales_shape(tensor.shape, chosen[name][1]), _BYTE, lambda: encoded(name)[1]),
        }

    tensors = {key: part for name, tensor in checkpoint.tensors.items() for key, part in stored(name, tensor).items()}
    table = {name: {"format": format, "axis": axis} for name, (format, axis) in chosen.items()}
    config = {**checkpoint.config, "quantization_config": {"quant_method": _METHOD, "tensors": table}}
    return replace(checkpoint, config=config, tensors=tensors) if chosen else checkpoint


def is_compressed(checkpoint: Checkpoint) -> bool:
    settings = checkpoint.config.get("quantization_config")
    return isinstance(settings, dict) and settings.get("quant_method") == _METHOD


def decompress(checkpoint: Checkpoint) -> Checkpoint:
    if not is_compressed(checkpoint):
        return checkpoint
    config, tensors = dict(checkpoint.config), dict(checkpoint.tensors)
    try:
        for name, entry in config.pop("quantization_config")["tensors"].items():
            tensors[name] = _decoded(tensors.pop(f"{name}.codes"), tensors.pop(f"{name}.scales"), **entry)
    except (LookupError, TypeError, AttributeError) as error:
        raise ZooError(f"The checkpoint's mx8 tensors do not fit its config.json ({error}). Fetch it again.") from None
    return replace(checkpoint, config=config, tensors=tensors)


def _decoded(codes: LazyTensor, scales: LazyTensor, format: str, axis: int) -> LazyTensor:
    if format not in FORMATS or {codes.dtype, scales.dtype} != {_BYTE}:
        raise TypeError(f"{codes.dtype} codes and {scales.dtype} scales in {format}")
    if scales.shape != _scales_shape(codes.shape, axis):
        raise TypeError(f"scales of the shape {list(scales.shape)}")

    def rows(start: int, stop: int) -> np.ndarray:
        return decode(codes.slice(start, stop), scales.slice(start, stop), format, axis)

    by_rows = rows if axis % len(codes.shape) and codes.rows else None
    return LazyTensor(codes.shape, _FLOAT, lambda: decode(codes.read(), scales.read(), format, axis), by_rows, format)


def _blocks(length: int) -> int:
    return -(-length // BLOCK)


def _scales_shape(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    sizes = list(shape)
    sizes[axis] = _blocks(sizes[axis])
    return tuple(sizes)
