"""What torch.save and torch.distributed.checkpoint write. Neither torch nor pickle's loader is used on them."""

from zoo.api import Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat

INDEX, DISTRIBUTED = "pytorch_model.bin.index.json", ".metadata"
# The record of an archive that holds the config and the tokenizer. torch.load passes over it.
BUNDLE = "zoo.json"
# numpy's name of a type -> torch's class of storage. Newer types have none.
STORAGES = {"float64": "Double", "float32": "Float", "float16": "Half", "bfloat16": "BFloat16", "bool": "Bool"}
STORAGES |= {"int64": "Long", "int32": "Int", "int16": "Short", "int8": "Char", "uint8": "Byte"}
STORAGES |= {"complex64": "ComplexFloat", "complex128": "ComplexDouble"}
NEWER_TYPES = ("float8_e4m3fn", "float8_e5m2", "uint16", "uint32", "uint64")


@record
class Torch(FileFormat):
    suffixes = (".pt", ".pth", ".bin", ".ckpt")
    file_names = ("model.pt", "pytorch_model.bin", INDEX, DISTRIBUTED)
    hub_files = ("pytorch_model.bin", INDEX, "pytorch_model-*.bin")


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("torch", Torch(), "A state dict in .pt or .bin files, or a torch.distributed.checkpoint folder")
