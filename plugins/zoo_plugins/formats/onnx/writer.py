"""Traces the model without its weights, then streams those into the file."""

import io
import logging
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch

from zoo.api import ZooError, listed
from zoo.checkpoint import Checkpoint, LazyTensor, match_tensors
from zoo_plugins.formats.onnx import Onnx
from zoo_plugins.formats.onnx.padded import INPUTS, OUTPUTS, Padded
from zoo_plugins.formats.protobuf import write_model

log = logging.getLogger("zoo.onnx")

_OPSET = 17


def write(checkpoint: Checkpoint, path: Path, options: Onnx, bundle: str | None) -> None:
    architecture = checkpoint.architecture
    if architecture is None or architecture.output.kind not in OUTPUTS or "quantization_config" in checkpoint.config:
        raise ZooError(
            "A graph needs floating-point weights and a model that zoo runs. Leave mx8 out, and check that "
            f"`zoo list models` has this {checkpoint.config.get('model_type', 'model, which has no config.json')}."
        )
    padded = Padded(architecture)
    found = match_tensors(architecture.keys, checkpoint.tensors, padded.shapes, same_head=True)
    if found.left_behind:
        declared = architecture.model.architectures[architecture.output.kind]
        log.warning(f"Left behind: heads that a {declared} does not run: {listed(found.left_behind)}.")
    model = _traced(padded)
    graph, weights = model.graph, dict[str, LazyTensor]()
    used = {name for node in graph.node for name in node.input}
    for name, tensor in found.loaded.items():
        # 16-bit weights make the file smaller, and the graph still computes in float32.
        stored = name if tensor.dtype.name == "float32" else f"{name}.stored"
        if name in used:
            weights[stored] = tensor
            if stored != name:
                graph.node.insert(0, onnx.helper.make_node("Cast", [stored], [name], to=onnx.TensorProto.FLOAT))
    inputs = [value for value in graph.input if value.name in used and value.name in INPUTS]
    graph.ClearField("input")
    graph.input.extend(inputs)
    write_model(model, weights, path, bundle)


def _traced(padded: Padded) -> onnx.ModelProto:
    outputs, file = OUTPUTS[padded.kind], io.BytesIO()
    axes = {**dict.fromkeys(INPUTS, True), **outputs}
    samples = [torch.full((2, 3), value) for value in (0, 1, 0)]
    # Only the operations are wanted, and zeros that are never written take no memory.
    weights = [torch.from_numpy(np.zeros(shape, np.float32)) for shape in padded.shapes.values()]
    with warnings.catch_warnings(), torch.no_grad():
        # torch prefers its newer exporter, which needs onnxscript and takes many times as long.
        warnings.simplefilter("ignore")
        try:
            torch.onnx.export(
                padded,
                (*samples, *weights),
                file,  # type: ignore[arg-type]
                input_names=[*INPUTS, *padded.shapes],
                output_names=list(outputs),
                dynamic_axes={name: dict(enumerate(["batch", "length"][: 1 + each])) for name, each in axes.items()},
                opset_version=_OPSET,
                dynamo=False,
                do_constant_folding=False,
            )
        except torch.onnx.OnnxExporterError as error:
            raise ZooError(f"torch cannot export this model to ONNX: {str(error).splitlines()[0]}") from None
    return onnx.ModelProto.FromString(file.getvalue())
