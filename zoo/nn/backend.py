"""What a device backend supplies. The defaults are plain torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.errors import ZooError
from zoo.nn.kernels import AttentionKernel, AttentionOptions, Rectangle, on_rectangles
from zoo.nn.linear import Products
from zoo.nn.plain import plain_attention


class Backend(ABC):
    device: torch.device
    # The tokens of a micro-batch, unless the user sets its size.
    micro_batch_tokens: int
    # About how many weights one call of the optimizer should update.
    update_size: int
    # torch.distributed's backend for the device.
    collectives = "gloo"
    # Whether the device's memory is the host's own.
    shares_host_memory = False

    @abstractmethod
    def is_fast_at(self, dtype: torch.dtype) -> bool:
        """Whether products in this 16-bit type clearly beat fp32. Decides `precision=auto`."""

    @abstractmethod
    def peak_memory(self) -> int:
        """The most bytes of the device's memory that this process has held."""

    @abstractmethod
    def free_memory(self) -> int:
        """The bytes of the device's memory that this process could still take."""

    def overhead(self) -> int:
        """The bytes of the device's memory that a run takes besides its tensors."""
        return 0

    def seed(self, seed: int) -> None:  # noqa: B027
        """Seed the device's own generator, if it has one."""

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device)

    def host_empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """In the kind of host memory that transfers are fastest from."""
        return torch.empty(shape, dtype=dtype)

    def to_device(self, tensor: Tensor) -> Tensor:
        """Weights and state move only through this and `to_host`. Both may be called from a second thread."""
        return tensor.to(self.device)

    def to_host(self, tensor: Tensor, into: Tensor | None = None) -> Tensor:
        return tensor.cpu() if into is None else into.copy_(tensor)

    def claim_process(self) -> None:  # noqa: B027
        """Change process-wide settings, such as the allocator's. Only the command line calls this."""

    def reusing_memory(self) -> AbstractContextManager[None]:
        """Surrounds many micro-batches, which free and take the same memory again and again. It may be nested."""
        return nullcontext()

    def trim(self) -> None:  # noqa: B027
        """Give back memory that has been freed, because the next tensors will be of quite other sizes."""

    def products(self, dtype: torch.dtype) -> Products:
        """The fastest matrix products for this type."""
        return Products()

    def prepacked(self, weight: Tensor) -> Products | None:
        """For inference: products that hold this weight in a faster layout, and ignore the one that they are given."""
        return None

    def fused(self, weight: Tensor, activation: nn.Module) -> Products | None:
        """The same, with the activation applied to the result."""
        return None

    def quantised(self, weight: Tensor) -> Products:
        """Like `prepacked`, for `precision=int8`."""
        raise ZooError("This backend has no int8 products. Use precision=auto, or backend=cpu.")

    def compiled(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        """A faster form of a part of a block. It takes tensors alone, whose numbers of rows vary."""
        return function

    def attention(self) -> AttentionKernel:
        """The backend's fastest attention on packed tokens."""
        return on_rectangles(self.attend)

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
        """The backend's fastest attention on a rectangle."""
        if options.softmax_rounding is not None:
            return plain_attention(q, k, v, rectangle.mask(options, q), options)
        triangular = rectangle.is_triangular(options)
        mask = None if triangular else rectangle.mask(options, q)
        return functional.scaled_dot_product_attention(
            q, k, v, mask, options.dropout, triangular, scale=options.scale, enable_gqa=q.shape[1] != k.shape[1]
        )
