"""The weights of Graphcore's PopART BERT: the initializers of an ONNX file."""

from typing import Literal

from zoo.api import Count, Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat


@record
class Popart(FileFormat):
    """A reader tells these options from the file."""

    suffixes = (".onnx",)
    file_names = ("model.onnx",)
    extra = "onnx"

    # The execution mode whose names are written. PIPELINE uses the default ones.
    names: Literal["default", "phased"] = "default"
    # Three matrices for queries, keys and values, in place of one.
    split_qkv: bool = False
    # Slices of the word table: PopART's `embedding_serialization_vocab_steps`.
    vocab_steps: Count = 1


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("popart", Popart(), "The ONNX initializers of PopART BERT")
