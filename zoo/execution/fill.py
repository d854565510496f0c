"""The first values of a model built on the meta device, one parameter at a time and in any order."""

from collections.abc import Mapping
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from zoo.checkpoint import KeyTable, LazyTensor
from zoo.config.model import ModelConfig
from zoo.execution.initializers import draw_, initializers
from zoo.nn import VocabularyReadout
from zoo.seeds import derive_seed


class FirstValues:
    """What `loaded` lacks comes from the config's initializers, or else from the module's `reset_parameters`.

    That includes the rows that a table has gained since it was stored. The values are seeded by name, and so never
    depend on the order of asking.
    """

    def __init__(
        self, config: ModelConfig, model: nn.Module, keys: KeyTable, loaded: Mapping[str, LazyTensor], seed: int
    ) -> None:
        # A copy, because executors split and replace the parameters of their model.
        self._model, self._loaded, self._seed = deepcopy(model), loaded, seed
        self._shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        self._keys, self._initializers = keys, initializers(config, model)
        projected = {
            p for m in model.modules() if isinstance(m, VocabularyReadout) for p in m.parameters(recurse=False)
        }
        self._projected = {name for name, parameter in model.named_parameters() if parameter in projected}
        # What was initialised with the parameter last asked for, and has not been asked for yet.
        self._spare: dict[str, Tensor] = {}

    def __call__(self, name: str) -> Tensor:
        """A parameter's value, in fp32 on the host. It is the caller's to change."""
        parts = [_tensor(self._loaded[name])] if name in self._loaded else []
        lacking = self._lacking(name)
        if lacking and name in self._initializers:
            parts.append(self._drawn(name)[-lacking[0] :])
        elif lacking:
            if name not in self._spare:
                self._spare = self._initialized(name.rpartition(".")[0])
            parts.append(self._spare.pop(name))
        if len(parts) > 1 and name in self._projected:
            # Trained logits share a large offset. Without it an added token would take all the probability, or none.
            parts[1] = parts[1] + parts[0].mean(0)
        return torch.cat(parts) if len(parts) > 1 else parts[0]

    def _lacking(self, name: str) -> tuple[int, ...] | None:
        """The shape of what has to be initialised. A tied parameter is that under its first name only."""
        shape = self._shapes.get(name)
        if shape is None or name not in self._loaded:
            return shape
        rows = shape[0] - self._loaded[name].shape[0]
        return (rows, *shape[1:]) if rows else None

    def _drawn(self, name: str) -> Tensor:
        """A fused matrix is drawn as the stored tensors that it holds, each with its own fans."""
        value = torch.empty(self._shapes[name])
        generator = torch.Generator().manual_seed(derive_seed(self._seed, "init", name))
        for part in value.split(self._keys.find(name)[0].sizes(len(value))):
            draw_(part, self._initializers[name], generator)
        return value

    def _initialized(self, path: str) -> dict[str, Tensor]:
        module = self._model.get_submodule(path)
        originals = dict(module.named_parameters(recurse=False))
        shapes = {leaf: shape for leaf in originals if (shape := self._lacking(f"{path}.{leaf}"))}
        fresh = {leaf: nn.Parameter(torch.empty(shapes.get(leaf, p.shape)), False) for leaf, p in originals.items()}
        for leaf, parameter in fresh.items():
            module.register_parameter(leaf, parameter)
        torch.default_generator.manual_seed(derive_seed(self._seed, "init", path))
        module.reset_parameters()  # type: ignore[operator]
        for leaf, parameter in originals.items():
            module.register_parameter(leaf, parameter)
        return {f"{path}.{leaf}": fresh[leaf].data for leaf in shapes}


def _tensor(lazy: LazyTensor) -> Tensor:
    return torch.from_numpy(np.require(lazy.read(), np.float32, "W")).contiguous()
