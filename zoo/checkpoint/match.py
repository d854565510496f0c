"""Strict loading: every parameter and every stored tensor is accounted for."""

from collections.abc import Mapping
from dataclasses import dataclass

from zoo.checkpoint.keys import KeyTable
from zoo.checkpoint.lazy import LazyTensor
from zoo.errors import ZooError, listed


@dataclass(frozen=True)
class Match:
    # By parameter name.
    loaded: dict[str, LazyTensor]
    # Stored names of the head's tensors that start from their initializers, and of those of a head left behind.
    new: list[str]
    left_behind: list[str]


def match(
    table: KeyTable, tensors: Mapping[str, LazyTensor], shapes: Mapping[str, tuple[int, ...]], *, same_head: bool
) -> Match:
    """Find the parameters with these `shapes` among a checkpoint's `tensors`."""
    unused = table.canonical(tensors)
    stored_modules = {name.rpartition(".")[0] for name in unused}
    folded = {f"{fold.linear}.bias" for fold in table.folds}
    loaded, new, missing = {}, [], []
    for parameter, shape in shapes.items():
        key, names = table.find(parameter)
        absent = all(name.rpartition(".")[0] not in stored_modules for name in names)
        if not same_head and (key.part == "head" or (key.part == "optional" and absent)):
            new += names
        elif parameter in folded:
            loaded[parameter] = LazyTensor.zeros(shape)
        elif lacking := [name for name in names if name not in unused]:
            missing += lacking
        else:
            for name, expected in zip(names, key.store(LazyTensor.zeros(shape)), strict=True):
                _check(name, unused[name], expected.shape)
            loaded[parameter] = key.load([unused.pop(name) for name in names])

    if missing:
        raise ZooError(f"The checkpoint lacks {listed(missing)}. It is incomplete, or its config.json is another's.")
    if nonzero := [name for name in table.zeros if name in unused and unused.pop(name).read().any()]:
        raise ZooError(
            f"The model is set to have no {listed(nonzero)}, but the checkpoint's are not zero. Keep them on."
        )
    in_use = {name.rpartition(".")[0] for parameter in loaded for name in table.find(parameter)[1]}
    if unexpected := [name for name in unused if not table.is_head(name) or name.rpartition(".")[0] in in_use]:
        raise ZooError(
            f"The checkpoint has tensors that the model has no place for: {listed(unexpected)}. "
            "Check that its config.json describes these weights."
        )
    return Match(loaded, new, list(unused))


def _check(name: str, tensor: LazyTensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        raise ZooError(
            f"The checkpoint's {name} has the shape {list(tensor.shape)}, but the model needs {list(shape)}. "
            "Check its config.json and any model.* settings."
        )
    if not tensor.is_float:
        raise ZooError(f"The checkpoint's {name} holds {tensor.dtype.name} values. Use a floating-point checkpoint.")
