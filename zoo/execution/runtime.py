"""Backend, precision and attention kernel, applied to a model from outside."""

from dataclasses import dataclass

import torch
from torch import nn

from zoo.nn import Attention, AttentionKernel, Backend, Linear, Model, VocabularyReadout

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    dtype: torch.dtype
    kernel: AttentionKernel

    def equip(self, model: Model) -> set[nn.Parameter]:
        """Hand the layers their products and kernel. Returns the parameters to be held in the compute type.

        Those are the stages' linear layers. The readout's small ones stay in fp32, so that scores keep their digits.
        """
        products = self.backend.products(self.dtype)
        lowered: set[nn.Parameter] = set()
        for module in (module for stage in model.stages for module in stage.modules()):
            if isinstance(module, Linear):
                module.products = products
                lowered.update(module.parameters())
            elif isinstance(module, Attention):
                module.kernel = self.kernel
        for module in model.readout.modules():
            if isinstance(module, VocabularyReadout):
                module.products, module.compute_type = products, self.dtype
        return lowered
