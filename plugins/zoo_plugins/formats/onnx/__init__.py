"""A runnable ONNX graph of any installed family's model."""

from zoo.api import Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat


@record
class Onnx(FileFormat):
    readable = False
    suffixes = (".onnx",)
    file_names = ("model.onnx",)
    extra = "onnx"


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("onnx", Onnx(), "A graph for onnxruntime, with dynamic batch and length; written only")
