"""Whether a checkpoint has all that its family needs. The exact answer takes torch, so a quick look comes first."""

import re
from collections import Counter
from collections.abc import Mapping

from zoo.checkpoint import Architecture, LazyTensor, match_tensors


def check_complete(tensors: Mapping[str, LazyTensor], architecture: Architecture) -> None:
    if _looks_regular(tensors, architecture):
        return
    import torch

    with torch.device("meta"):
        model = architecture.model.build(architecture.output)
    keys = architecture.keys
    # The head may be any or none, and a conversion keeps tensors that the model has no place for.
    shapes = {name: tuple(p.shape) for name, p in model.named_parameters() if keys.find(name)[0].part == "backbone"}
    needed = {stored for name in shapes for stored in keys.find(name)[1]}
    match_tensors(keys, {name: tensors[name] for name in needed & tensors.keys()}, shapes, same_head=True)


def _looks_regular(tensors: Mapping[str, LazyTensor], architecture: Architecture) -> bool:
    """All layers have the same tensors, the other modules are there, and the norms agree on having a bias."""
    keys = architecture.keys
    backbone = {name: tensor for name, tensor in tensors.items() if not keys.is_head(name)}
    layered = Counter(re.sub(r"\.\d+\.", ".{n}.", name, count=1) for name in backbone if re.search(r"\.\d+\.", name))
    single = [name for key in keys.keys if key.part == "backbone" for name in key.modules if "{n}" not in name]
    norms = [
        name.removesuffix("weight") for name, t in backbone.items() if name.endswith("weight") and len(t.shape) == 1
    ]
    return (
        set(layered.values()) == {architecture.model.num_layers}
        and all(f"{name}.weight" in backbone for name in single)
        and len({f"{norm}bias" in backbone for norm in norms}) <= 1
    )
