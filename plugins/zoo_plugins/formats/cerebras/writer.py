"""Writes what the Cerebras Model Zoo's converter writes for its release 2.3."""

from pathlib import Path
from typing import Any

import yaml

from zoo.checkpoint import Checkpoint
from zoo_plugins.formats.cerebras import PARAMS, Cerebras
from zoo_plugins.formats.cerebras.container import write_tree
from zoo_plugins.formats.cerebras.keys import key_table
from zoo_plugins.formats.cerebras.params import model_of, params_of
from zoo_plugins.formats.families import DECODERS, parameters_of, refuse_lost
from zoo_plugins.models.bert import Bert

_OUTPUTS = DECODERS | {Bert: ("pretraining", "masked", "sequence", "token", "span")}


def write(checkpoint: Checkpoint, path: Path, options: Cerebras, bundle: str | None) -> None:
    architecture, parameters = parameters_of(checkpoint, options.name, _OUTPUTS)
    model, params = architecture.model, params_of(architecture)
    refuse_lost(model, model_of(params, bert=not model.causal), options.name)
    if architecture.output.kind == "sequence" and checkpoint.config.get("problem_type"):
        params["problem_type"] = checkpoint.config["problem_type"]

    table = key_table(model, architecture.output.kind)
    tensors = table.store(parameters)
    tree: dict[str, Any] = {
        "model": tensors | {second: tensors[first] for second, first in table.tied.items() if first in tensors}
    }
    if bundle:
        tree["__metadata__"] = [{"version": "cs-2.3", "model_name": model.model_type, "params": {"model": params}}]
    else:
        path.with_name(PARAMS).write_text(yaml.safe_dump({"model": params}))
    write_tree(tree, path, bundle)
