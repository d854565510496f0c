"""From a GGUF file to a checkpoint. Quantised tensors are decoded as they are read."""

from dataclasses import replace
from pathlib import Path

from zoo.api import Output
from zoo.checkpoint import Checkpoint, Reading
from zoo_plugins.formats.common import carried
from zoo_plugins.formats.families import recognized, restored
from zoo_plugins.formats.gguf import BUNDLE, Gguf
from zoo_plugins.formats.gguf.container import read_file
from zoo_plugins.formats.gguf.models import DIVISORS, FAMILIES, key_table, model_of
from zoo_plugins.formats.gguf.vocabulary import files_of


def read(path: Path, reading: Reading) -> Checkpoint:
    metadata, tensors = read_file(path)
    name = metadata["general.architecture"]
    if name not in FAMILIES:
        return Checkpoint({}, tensors, {}, [f"the settings and tokenizer of the unknown architecture {name!r}"])
    config, files = carried(metadata.get(BUNDLE), path, reading)
    # Files of many models share folders, so only one with the usual name owns what lies beside it.
    if BUNDLE not in metadata and path.name not in Gguf.file_names:
        config, files = config if reading.config else {}, {}
    known = recognized(config, reading)
    likely = getattr(known.model, "rope_scaling", None) if known else None
    divisors = tensors.pop(DIVISORS).read() if DIVISORS in tensors else None
    settings = {key.removeprefix(f"{name}."): value for key, value in metadata.items() if key.startswith(f"{name}.")}
    model = model_of(name, settings, tensors["token_embd.weight"].shape[0], tensors, divisors, likely)

    own = files or files_of(metadata)
    notes = ["the tokenizer, whose rules zoo does not know"] if own is None else []
    foreign = Checkpoint(config, tensors, own or {}, notes)
    result = restored(model, Output("next_token"), key_table(model, name), foreign, reading)
    ids = {key: metadata.get(f"tokenizer.ggml.{key}") for key in ("bos_token_id", "eos_token_id")}
    return result if result.config is config else replace(result, config={**ids, **result.config})
