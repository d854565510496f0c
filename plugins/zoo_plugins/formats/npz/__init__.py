"""numpy's archive of arrays."""

from zoo.api import Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat

# The array that holds the bytes of the config and the tokenizer.
BUNDLE = "__zoo__"


@record
class Npz(FileFormat):
    suffixes = (".npz",)
    file_names = ("model.npz",)


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("npz", Npz(), "An archive of numpy arrays")
