"""The CUDA backend: torch's own products, fused attention and fused optimizer."""

import torch

from zoo.nn import Backend
from zoo_plugins.backends.cuda import Cuda


class CudaBackend(Backend):
    update_size = 1 << 26

    def __init__(self, config: Cuda) -> None:
        self.device = torch.device("cuda", config.device)
        torch.cuda.set_device(self.device)
        self._properties = torch.cuda.get_device_properties(self.device)
        # A base-size model keeps under 2 MB of activations a token. This gives them at most half of the memory.
        self.micro_batch_tokens = min(16384, self._properties.total_memory >> 22)

    def is_fast_at(self, dtype: torch.dtype) -> bool:
        return dtype == torch.bfloat16 and self._properties.major >= 8

    def seed(self, seed: int) -> None:
        torch.cuda.manual_seed(seed)

    def peak_memory(self) -> int:
        return torch.cuda.max_memory_allocated(self.device)
