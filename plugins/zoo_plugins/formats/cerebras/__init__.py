"""Checkpoints of the Cerebras Model Zoo, with their params."""

from zoo.api import Format, Register, hookimpl, record
from zoo_plugins.formats.single import FileFormat

PARAMS = "params.yaml"
# The root attribute that holds the config and the tokenizer.
BUNDLE = "__zoo__"


@record
class Cerebras(FileFormat):
    suffixes = (".mdl",)
    file_names = ("checkpoint.mdl",)
    side_files = (PARAMS,)
    extra = "cerebras"


@hookimpl
def zoo_formats(register: Register[Format]) -> None:
    register("cerebras", Cerebras(), "A Cerebras .mdl file with its params, for GPT-2, Llama and BERT")
