"""What a device backend supplies. The defaults are plain torch."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from zoo.nn.kernels import AttentionOptions, Rectangle
from zoo.nn.linear import Products


class Backend(ABC):
    device: torch.device
    # The tokens of a micro-batch, unless the user sets its size.
    micro_batch_tokens: int
    # About how many weights one call of the optimizer should update.
    update_size: int

    @abstractmethod
    def is_fast_at(self, dtype: torch.dtype) -> bool:
        """Whether products in this 16-bit type clearly beat fp32. Decides `precision=auto`."""

    @abstractmethod
    def peak_memory(self) -> int:
        """The most bytes of the device's memory that this process has held."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed torch's default generator for the device."""

    def claim_process(self) -> None:  # noqa: B027
        """Change process-wide settings, such as the allocator's. Only the command line calls this."""

    def products(self, dtype: torch.dtype) -> Products | None:
        """The fastest matrix products for this type, or None for torch's own."""
        return None

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
        """The backend's fastest attention on a rectangle."""
        triangular = rectangle.is_triangular(options)
        mask = None if triangular else rectangle.mask(options, q)
        return functional.scaled_dot_product_attention(
            q, k, v, mask, options.dropout, triangular, scale=options.scale, enable_gqa=q.shape[1] != k.shape[1]
        )
