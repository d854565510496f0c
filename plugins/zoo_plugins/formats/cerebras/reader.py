"""From a .mdl file and its params to a checkpoint."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.api import Output, ZooError, listed
from zoo.checkpoint import Checkpoint, LazyTensor, Reading, inside, read_settings
from zoo_plugins.formats.cerebras import PARAMS
from zoo_plugins.formats.cerebras.container import Unsupported, read_leaves
from zoo_plugins.formats.cerebras.keys import key_table
from zoo_plugins.formats.cerebras.params import model_of
from zoo_plugins.formats.common import carried
from zoo_plugins.formats.families import recognized, restored
from zoo_plugins.formats.torch.reader import read_file


def read(path: Path, reading: Reading) -> Checkpoint:
    foreign, inner, bundle = _weights(path)
    chosen = read_settings(reading.config) if reading.config else {}
    config, files = carried(bundle, path, replace(reading, config=None))
    foreign = replace(foreign, config=chosen if "model_type" in chosen else config, files=files)
    bert = any(".transformer_encoder." in name for name in foreign.tensors)
    if not bert and not any(name.startswith("transformer_decoder.") for name in foreign.tensors):
        return foreign  # Another model, whose names stay as they are.

    beside = read_settings(inside(path.parent, PARAMS)) if not chosen and (path.parent / PARAMS).is_file() else {}
    params = _model_section(chosen or inner or beside)
    known = recognized(foreign.config, reading)
    if params is None and known is None:
        raise ZooError(f"{path} needs its params. Put {PARAMS} beside it, or give that file as --config.")
    output = (
        _bert_output(foreign.tensors, params or {}, known.output if known else None) if bert else Output("next_token")
    )
    if params is not None and bert and not any(".pooler." in name for name in foreign.tensors):
        params = {**params, "pooler_nonlinearity": "tanh"}
    model = known.model if params is None and known else model_of(params or {}, bert=bert)
    result = restored(model, output, key_table(model, output.kind), foreign, reading)
    problem = {key: params[key] for key in ["problem_type"] if params and params.get(key)}
    return replace(result, config={**result.config, **problem})


def _weights(path: Path) -> tuple[Checkpoint, dict[str, Any], str | None]:
    """The model's tensors, the params in the file's own metadata, and the bundle."""
    with path.open("rb") as file:
        pickled = file.read(1) in b"P\x80"
    if pickled:
        saved = read_file(path)
        leaves, bundle, notes = {f"model.{name}": t for name, t in saved.tensors.items()}, None, [*saved.left_behind]
    else:
        (leaves, bundle), notes = read_leaves(path), []
    tensors, others, metadata = {}, set[str](), dict[str, Any]()
    for name, value in leaves.items():
        top, *rest = name.split(".")
        if top == "__metadata__":
            branch = metadata
            for part in rest[:-1]:
                branch = branch.setdefault(part, {})
            branch.update(dict.fromkeys(rest[-1:], value))
        elif top != "model" or name.endswith("_requires_grad"):
            others.add("masks of selective gradients" if top == "model" else top)
        elif isinstance(value, Unsupported):
            raise ZooError(f"{name} in {path} is a {value}, not stored values. Save it again with cstorch on a CPU.")
        elif isinstance(value, LazyTensor):
            tensors[".".join(rest).removeprefix("model.")] = value
    notes += [f"entries besides the weights: {listed(sorted(others))}"] if others else []
    # Each conversion and each run appends an entry.
    entries = [metadata[key] for key in sorted(filter(str.isdigit, metadata), key=int)]
    return Checkpoint({}, tensors, {}, notes), entries[-1].get("params", {}) if entries else {}, bundle


def _model_section(params: Mapping[str, Any]) -> dict[str, Any] | None:
    trainer = params.get("trainer")
    # A list has a trainer for each phase, and all of them train one model.
    trainer = trainer[-1]["trainer"] if isinstance(trainer, list) else trainer
    return (trainer["init"] if trainer else params).get("model")


def _bert_output(tensors: Mapping[str, LazyTensor], params: Mapping[str, Any], declared: Output | None) -> Output:
    if "classifier.weight" not in tensors:
        return Output("pretraining" if any(name.startswith("bert_cls_head.") for name in tensors) else "masked")
    size = tensors["classifier.weight"].shape[0]
    if any(".pooler." in name for name in tensors):
        return Output("sequence", size)
    tags = size != 2 or "num_classes" in params or (declared and declared.kind == "token")
    return Output("token", size) if tags else Output("span")
