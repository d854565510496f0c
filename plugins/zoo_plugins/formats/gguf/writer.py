"""From a checkpoint to a GGUF file."""

from pathlib import Path

from gguf import GGML_QUANT_VERSION, LlamaFileType

from zoo.checkpoint import Checkpoint, LazyTensor, cast
from zoo_plugins.formats.families import DECODERS, parameters_of, refuse_lost
from zoo_plugins.formats.gguf import BUNDLE, Gguf
from zoo_plugins.formats.gguf.container import quantized, write_file
from zoo_plugins.formats.gguf.models import DIVISORS, architecture_name, divisors_of, key_table, model_of, settings_of
from zoo_plugins.formats.gguf.vocabulary import metadata_of

_FILE_TYPES = {
    "float32": LlamaFileType.ALL_F32,
    "float16": LlamaFileType.MOSTLY_F16,
    "bfloat16": LlamaFileType.MOSTLY_BF16,
    "q8_0": LlamaFileType.MOSTLY_Q8_0,
}


def write(checkpoint: Checkpoint, path: Path, options: Gguf, bundle: str | None) -> None:
    architecture, parameters = parameters_of(checkpoint, options.name, DECODERS)
    model, name = architecture.model, architecture_name(architecture.model)
    tensors, settings = key_table(model, name).store(parameters), settings_of(model)
    scaling = getattr(model, "rope_scaling", None)
    divisors = divisors_of(model, scaling)
    refuse_lost(model, model_of(name, settings, model.vocab_size, tensors, divisors, scaling), options.name)

    def stored(key: str, tensor: LazyTensor) -> LazyTensor:
        if len(tensor.shape) == 1 or key == "position_embd.weight":
            return cast(tensor, "float32", key)
        return quantized(tensor, key) if options.dtype == "q8_0" else cast(tensor, options.dtype or _usual(tensor), key)

    tensors |= {} if divisors is None else {DIVISORS: LazyTensor.of(divisors)}
    metadata = {
        "general.architecture": name,
        "general.file_type": int(_FILE_TYPES[options.dtype or _usual(tensors["token_embd.weight"])]),
        "general.quantization_version": GGML_QUANT_VERSION,
        **{f"{name}.{key}": value for key, value in {**settings, "vocab_size": model.vocab_size}.items()},
        **metadata_of(checkpoint.files, model.vocab_size),
        **({BUNDLE: bundle} if bundle else {}),
    }
    write_file(path, metadata, {key: stored(key, tensor) for key, tensor in tensors.items()})


def _usual(tensor: LazyTensor) -> str:
    return tensor.dtype.name if tensor.dtype.name in _FILE_TYPES else "float32"
