"""llama.cpp's format, for the decoders."""

from typing import Literal

from zoo.api import Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat

# The key of the metadata that holds the config and the tokenizer's own files.
BUNDLE = "zoo.files"


@record
class Gguf(FileFormat):
    suffixes = (".gguf",)
    file_names = ("model.gguf",)
    extra = "gguf"

    # Of the matrices. None keeps the source's. llama.cpp needs vectors and the table of positions in float32.
    dtype: Literal["float32", "float16", "bfloat16", "q8_0"] | None = None


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("gguf", Gguf(), "A file for llama.cpp, with tokenizer and chat template, for GPT-2 and the Llama families")
