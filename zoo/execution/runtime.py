"""Backend, precision and attention kernel, applied to a model from outside."""

from dataclasses import dataclass

import torch
from torch import nn

from zoo.config.precision import Precision
from zoo.execution.rounding import ROUNDINGS, at_boundaries, throughout
from zoo.nn import (
    Attention,
    AttentionKernel,
    Backend,
    Embedding,
    Linear,
    Model,
    PostNormBlock,
    PreNormBlock,
    Products,
    VocabularyReadout,
)


@dataclass(frozen=True)
class Runtime:
    backend: Backend
    # Resolved.
    precision: Precision
    kernel: AttentionKernel

    @property
    def dtype(self) -> torch.dtype:
        """Of the products' operands. cbfloat16 values are held in fp32, and int8 ones exist only inside a product."""
        half = self.precision.fp16_type if self.precision.mixed_precision else None
        return torch.bfloat16 if half == "bfloat16" else torch.float16 if half == "float16" else torch.float32

    @property
    def emulates(self) -> bool:
        """Whether the backend's products are wrapped in a rounding."""
        return self.precision.name == "cbfloat16" or self.precision.boundary_casting

    @property
    def sparse_tables(self) -> bool:
        """Whether a lookup's gradient is kept as rows. The host would have to wait for a device to count them."""
        return self.backend.device.type == "cpu"

    def compile(self, model: Model) -> None:
        for block in model.blocks:
            # An unchanged method is not stored: the cycle would keep a model in memory after its last use.
            if isinstance(block, PreNormBlock | PostNormBlock) and (
                (finish := self.backend.compiled(block.finish)) != block.finish
            ):
                vars(block)["finish"] = finish

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed)
        self.backend.seed(seed)

    def equip(self, model: Model) -> set[nn.Parameter]:
        """Hand the layers their products and kernel. Returns the parameters to be held in the compute type.

        Those are the stages' linear layers. The readout's small ones stay in fp32, so that scores keep their digits.
        """
        precision, products = self.precision, self._products()
        short_softmax = precision.mixed_precision and not precision.attention_softmax_fp32
        lowered: set[nn.Parameter] = set()
        for module in (module for stage in model.stages for module in stage.modules()):
            if isinstance(module, Linear):
                module.products = products
                lowered.update(module.parameters(recurse=False))
            elif isinstance(module, Attention):
                module.kernel = self.kernel
                module.softmax_rounding = (
                    ROUNDINGS[precision.fp16_type] if short_softmax and precision.fp16_type else None
                )
            elif isinstance(module, Embedding):
                module.sparse = self.sparse_tables
        for module in model.readout.modules():
            if isinstance(module, VocabularyReadout):
                module.products, module.compute_type = products, self.dtype
        return lowered

    def _products(self) -> Products:
        precision, products = self.precision, self.backend.products(self.dtype)
        if precision.name == "cbfloat16":
            return throughout(products, ROUNDINGS["cbfloat16"])
        if precision.boundary_casting and precision.fp16_type:
            return at_boundaries(products, ROUNDINGS[precision.fp16_type])
        return products
