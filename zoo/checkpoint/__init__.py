"""Checkpoints as lazy tensors, and the key tables that name them. Nothing here imports torch."""

from zoo.checkpoint.files import parse_json, read_companions, read_text
from zoo.checkpoint.keys import FoldedBias, Key, KeyTable
from zoo.checkpoint.lazy import Checkpoint, LazyTensor
from zoo.checkpoint.safetensors import read_tensors, write_tensors

__all__ = [
    "Checkpoint",
    "FoldedBias",
    "Key",
    "KeyTable",
    "LazyTensor",
    "parse_json",
    "read_companions",
    "read_tensors",
    "read_text",
    "write_tensors",
]
