"""The CUDA backend."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from zoo.nn import AttentionKernel, Backend
from zoo_plugins.backends.cuda import Cuda
from zoo_plugins.backends.cuda.flash import with_flash


class CudaBackend(Backend):
    update_size = 1 << 26
    collectives = "nccl"

    def __init__(self, config: Cuda) -> None:
        self._compiles = config.compile
        self.device = torch.device("cuda", config.index)
        torch.cuda.set_device(self.device)
        self._compute, self._transfers = torch.cuda.current_stream(self.device), torch.cuda.Stream(self.device)
        self._properties = torch.cuda.get_device_properties(self.device)
        # A base-size model keeps under 2 MB of activations a token. This gives them at most half of the memory.
        self.micro_batch_tokens = min(16384, self._properties.total_memory >> 22)

    def is_fast_at(self, dtype: torch.dtype) -> bool:
        return self._properties.major >= (8 if dtype == torch.bfloat16 else 7)

    def attention(self) -> AttentionKernel:
        has_flash = self._properties.major >= 8 and torch.backends.cuda.is_flash_attention_available()
        return with_flash(super().attention()) if has_flash else super().attention()

    def compiled(self, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        # With torch's own dropout, a block that is run again gets the same masks, whether it is compiled or not.
        return torch.compile(function, dynamic=True, options={"fallback_random": True}) if self._compiles else function

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed)

    def peak_memory(self) -> int:
        return torch.cuda.max_memory_allocated(self.device)

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info(self.device)[0]

    def host_empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, pin_memory=True)

    def to_device(self, tensor: Tensor) -> Tensor:
        """On a stream of its own, which only the calling thread waits for."""
        with torch.cuda.stream(self._transfers):
            result = tensor.to(self.device)
        result.record_stream(self._compute)
        return result

    def to_host(self, tensor: Tensor, into: Tensor | None = None) -> Tensor:
        self._transfers.wait_stream(self._compute)
        with torch.cuda.stream(self._transfers):
            return super().to_host(tensor, into)
