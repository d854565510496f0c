"""Checkpoints as lazy tensors, and the key tables that name them. Nothing here imports torch."""

from zoo.checkpoint.casting import cast
from zoo.checkpoint.family import Architecture
from zoo.checkpoint.files import (
    COMPANIONS,
    MAX_DEPTH,
    check_size,
    inside,
    json_text,
    parse_json,
    parsing,
    read_companions,
    read_json,
    read_settings,
    read_text,
    shallow,
    write_files,
)
from zoo.checkpoint.keys import FoldedBias, Key, KeyTable
from zoo.checkpoint.lazy import Checkpoint, LazyTensor, dtype_of
from zoo.checkpoint.match import match as match_tensors
from zoo.checkpoint.mx8 import is_compressed
from zoo.checkpoint.safetensors import read_metadata, read_tensors, write_tensors
from zoo.checkpoint.sources import Reading

__all__ = [
    "COMPANIONS",
    "MAX_DEPTH",
    "Architecture",
    "Checkpoint",
    "FoldedBias",
    "Key",
    "KeyTable",
    "LazyTensor",
    "Reading",
    "cast",
    "check_size",
    "dtype_of",
    "inside",
    "is_compressed",
    "json_text",
    "match_tensors",
    "parse_json",
    "parsing",
    "read_companions",
    "read_json",
    "read_metadata",
    "read_settings",
    "read_tensors",
    "read_text",
    "shallow",
    "write_files",
    "write_tensors",
]
