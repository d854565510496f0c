"""Gives a model built on the meta device its first values, module by module."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from zoo.checkpoint import LazyTensor
from zoo.seeds import derive_seed


def initial_values(model: nn.Module, loaded: Mapping[str, LazyTensor], seed: int) -> Iterator[tuple[str, Tensor]]:
    """Each parameter's fp32 value on the host, by name, and a tied one once.

    What `loaded` lacks comes from the module's `reset_parameters`, seeded by the module's name. That includes the
    rows that a table has gained since it was stored.
    """
    names = {parameter: name for name, parameter in model.named_parameters()}
    for path, module in model.named_modules():
        own = {leaf: (names.pop(p), p.shape) for leaf, p in module.named_parameters(recurse=False) if p in names}
        lacking = {
            leaf: (shape[0] - loaded[name].shape[0], *shape[1:]) if name in loaded else tuple(shape)
            for leaf, (name, shape) in own.items()
            if name not in loaded or loaded[name].shape != shape
        }
        fresh = _initialized(module, lacking, derive_seed(seed, "init", path)) if lacking else {}
        for leaf, (name, _) in own.items():
            parts = [_tensor(loaded[name])] if name in loaded else []
            parts += [fresh[leaf]] if leaf in fresh else []
            yield name, torch.cat(parts) if len(parts) > 1 else parts[0]


def _tensor(lazy: LazyTensor) -> Tensor:
    return torch.from_numpy(np.require(lazy.read(), np.float32, "W")).contiguous()


def _initialized(module: nn.Module, shapes: Mapping[str, tuple[int, ...]], seed: int) -> dict[str, Tensor]:
    originals = dict(module.named_parameters(recurse=False))
    fresh = {leaf: nn.Parameter(torch.empty(shapes.get(leaf, p.shape)), False) for leaf, p in originals.items()}
    for leaf, parameter in fresh.items():
        module.register_parameter(leaf, parameter)
    torch.default_generator.manual_seed(seed)
    module.reset_parameters()  # type: ignore[operator]
    for leaf, parameter in originals.items():
        module.register_parameter(leaf, parameter)
    return {leaf: fresh[leaf].data for leaf in shapes}
