"""Tells the layout, the sizes and the task from the initializers. The rest comes from a config."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from zoo.api import Output, ZooError
from zoo.checkpoint import Checkpoint, LazyTensor, Reading
from zoo_plugins.formats.common import carried
from zoo_plugins.formats.families import recognized, restored
from zoo_plugins.formats.popart import Popart
from zoo_plugins.formats.popart.keys import key_table, table_name
from zoo_plugins.formats.protobuf import read_initializers
from zoo_plugins.models.bert import Bert

_OPTIMIZER = re.compile(r"(Accl[12]?|Accum|Step)___")
_ACTIVATIONS = {"Gelu": "gelu_new", "SGelu": "quick_gelu", "LRelu": "leaky_relu_0.1"}


def read(path: Path, reading: Reading) -> Checkpoint:
    initializers, bundle = read_initializers(path)
    tensors = {name: tensor for name, tensor in initializers.items() if not _OPTIMIZER.search(name)}
    notes = [f"{count} tensors of optimizer state"] if (count := len(initializers) - len(tensors)) else []
    layout = Popart(names="phased" if any(name.startswith("BertModel/") for name in tensors) else "default")

    def find(pattern: str) -> list[LazyTensor]:
        return [tensor for name, tensor in tensors.items() if re.search(pattern, name)]

    words, positions, inner = (
        find(f"^{table_name(layout, 'Token')}"),
        find(table_name(layout, "Position")),
        find("FF/1/(Dense/)?W"),
    )
    if not (words and positions and inner):
        raise ZooError(f"{path} is not a checkpoint of PopART BERT, and zoo reads no other ONNX file.")
    layout = replace(layout, split_qkv=bool(find("Attention/Q$")), vocab_steps=len(words))
    config, files = carried(bundle, path, reading)
    known = recognized(config, reading)

    size, pairs = positions[0].shape[1], bool(find("NSP/"))
    declared = config.get("task") == "PRETRAINING" or (known and known.output.kind == "masked")
    # With no transform and no bias, the masked-token head has no tensor of its own.
    masks = bool(find("LMPrediction|Projection") or declared or words[0].shape[1] != size)
    kinds = {(True, True): "pretraining", (True, False): "masked", (False, True): "next_sentence"}
    kind = "span" if find("Squad/") else kinds.get((masks, pairs), "hidden")
    transposed = masks if words[0].shape == (size, size) else words[0].shape[0] == size
    if known is None or not isinstance(known.model, Bert):
        sizes = {
            "vocab_size": sum(part.shape[transposed] for part in words),
            "hidden_size": size,
            "num_hidden_layers": len(inner),
            "intermediate_size": inner[0].shape[1],
            "max_position_embeddings": positions[0].shape[0],
        }
        known = reading.architecture(_settings(config, path) | sizes)
    model = known.model
    assert isinstance(model, Bert)
    model = replace(
        model,
        attention_bias=bool(find("_Bias$")),
        mlm_bias=bool(find("Projection")) if masks else model.mlm_bias,
        mlm_transform=bool(find("LMPrediction")) if masks else model.mlm_transform,
    )
    foreign = Checkpoint(config, tensors, files, notes)
    return restored(model, Output(kind), key_table(layout, transposed_words=transposed), foreign, reading)


def _settings(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """From the config of PopART's own application, with its defaults."""
    if "attention_heads" not in config:
        raise ZooError(
            f"{path} does not say how many attention heads it has. Put a config.json beside it, or give one as "
            "--config: BERT's from transformers, or PopART's with attention_heads, layer_norm_eps and activation_type."
        )
    return {
        "model_type": Bert.model_type,
        "num_attention_heads": config["attention_heads"],
        "layer_norm_eps": config.get("layer_norm_eps", 1e-3),
        "hidden_act": _ACTIVATIONS.get(config.get("activation_type", "Gelu"), "relu"),
    }
