"""Weights that will only ever be multiplied by, in the layout that the backend is fastest at."""

from collections.abc import Iterable

from torch import nn

from zoo.execution.weights import Weight
from zoo.nn import Attention, Backend, FeedForward, Linear, VocabularyReadout


def prepack(model: nn.Module, weights: Iterable[Weight], backend: Backend) -> None:
    """Only inside zoo's own layers, since any other might read a weight whose first copy is let go here."""
    resident = {
        weight.parameter: weight for weight in weights if weight.pieces and not (weight.visits or weight.sliced)
    }
    for module in model.modules():
        if (
            isinstance(module, VocabularyReadout)
            and module.weight in resident
            and module.weight.dtype == module.compute_type
        ):
            module.products = backend.prepacked(module.weight.data) or module.products
        for layer in module.children() if type(module) in (Attention, FeedForward) else ():
            if not isinstance(layer, Linear) or not (weight := resident.get(layer.weight)) or len(weight.stages) > 1:
                continue
            if products := backend.prepacked(layer.weight.data):
                layer.products, [piece] = products, weight.pieces
                piece.working = piece.homes.weights.buffer(piece.working.shape, piece.working.dtype)
                weight.release()
