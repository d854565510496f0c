"""Weights that will only ever be multiplied by, in the form that the backend is fastest at."""

from collections import Counter
from collections.abc import Iterable

from torch import nn

from zoo.execution.runtime import Runtime
from zoo.execution.weights import Weight
from zoo.nn import Attention, FeedForward, Linear, Products, VocabularyReadout


def prepack(model: nn.Module, weights: Iterable[Weight], runtime: Runtime) -> None:
    """Only inside zoo's own layers, since any other might read a weight whose first copy is let go here."""
    if runtime.emulates:
        return
    uses = Counter(parameter for _, parameter in model.named_parameters(remove_duplicate=False))
    resident = {
        weight.parameter: weight for weight in weights if weight.pieces and not (weight.visits or weight.sliced)
    }
    for module in model.modules():
        if (
            isinstance(module, VocabularyReadout)
            and module.weight in resident
            and module.weight.dtype == module.compute_type
        ):
            module.products = runtime.backend.prepacked(module.weight.data) or module.products
        for layer in list(module.children()) if type(module) in (Attention, FeedForward) else ():
            if not isinstance(layer, Linear) or not (weight := resident.get(layer.weight)) or uses[layer.weight] > 1:
                continue
            if products := _holding(layer, module, runtime):
                layer.products, [piece] = products, weight.pieces
                piece.working = piece.homes.weights.buffer(piece.working.shape, piece.working.dtype)
                weight.release()


def _holding(layer: Linear, parent: nn.Module, runtime: Runtime) -> Products | None:
    backend, weight = runtime.backend, layer.weight.data
    if runtime.precision.name == "int8":
        return backend.quantised(weight)
    feeds_activation = isinstance(parent, FeedForward) and layer is parent.up and not parent.gated
    if feeds_activation and (products := backend.fused(weight, parent.get_submodule("activation"))):
        parent.activation = nn.Identity()
        return products
    return backend.prepacked(weight)
