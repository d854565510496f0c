"""Writes the initializers, in a graph with no nodes."""

import logging
from dataclasses import replace
from pathlib import Path

import onnx

from zoo.api import ZooError
from zoo.checkpoint import Checkpoint
from zoo_plugins.formats.families import parameters_of, refuse_lost
from zoo_plugins.formats.popart import Popart
from zoo_plugins.formats.popart.keys import key_table
from zoo_plugins.formats.protobuf import write_model
from zoo_plugins.models.bert import Bert

log = logging.getLogger("zoo.popart")


def write(checkpoint: Checkpoint, path: Path, options: Popart, bundle: str | None) -> None:
    outputs = "pretraining", "masked", "next_sentence", "span", "hidden"
    architecture, parameters = parameters_of(checkpoint, options.name, {Bert: outputs})
    model, masks = architecture.model, architecture.output.kind in outputs[:2]
    assert isinstance(model, Bert)
    activation = "gelu_new" if model.activation == "silu" else model.activation
    refuse_lost(
        model, replace(model, num_segments=2, activation=activation, norm_type=None, norm_kwargs=None), "popart"
    )
    if model.activation == "gelu":
        log.warning(
            "The model uses the exact GELU, and PopART's Gelu is the approximate one. Its logits will differ a little."
        )
    if model.vocab_size % options.vocab_steps:
        raise ZooError(f"vocab_steps={options.vocab_steps} does not divide {model.vocab_size} words. Choose another.")
    if masks and options.names == "default":
        options = replace(options, vocab_steps=1)  # There, PopART slices the table only as it runs.
    if any(tensor.dtype.name not in ("float32", "float16") for tensor in parameters.values()):
        raise ZooError("PopART has only float32 and float16 weights. Add --dtype fp32 or --dtype fp16.")
    graph = onnx.helper.make_graph([], "BertModel", [], [])
    empty = onnx.helper.make_model(graph, ir_version=4, opset_imports=[onnx.helper.make_opsetid("", 9)])
    write_model(empty, key_table(options, transposed_words=masks).store(parameters), path, bundle, packed=True)
