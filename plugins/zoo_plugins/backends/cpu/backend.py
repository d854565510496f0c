"""The CPU backend."""

import os
import sys
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from zoo.nn import AttentionOptions, Backend, Products, Rectangle, plain_attention
from zoo_plugins.backends.cpu import Cpu, heap, integers
from zoo_plugins.backends.cpu.attention import QUERY_BLOCK, causal_attention
from zoo_plugins.backends.cpu.choices import Choices
from zoo_plugins.backends.cpu.products import prepacked

# Plain attention holds a score for each query and key. Beyond this many keys that costs too much memory.
_MOST_PLAIN_KEYS = 1024
# For fewer scores than this, generating the bf16 kernels for their shape takes longer than they save.
_FEW_SCORES = 200_000
# The code of the kernels that a run loads or generates.
_KERNEL_BYTES = 150 << 20


class CpuBackend(Backend):
    device = torch.device("cpu")
    micro_batch_tokens = 2048
    update_size = 1 << 20
    shares_host_memory = True

    def __init__(self, config: Cpu) -> None:
        if config.threads:
            torch.set_num_threads(config.threads)

    @cached_property
    def _choices(self) -> Choices:
        return Choices.for_this_machine()

    def is_fast_at(self, dtype: torch.dtype) -> bool:
        return dtype == torch.bfloat16 and self._choices.native_bf16

    def products(self, dtype: torch.dtype) -> Products:
        return self._choices.products(dtype)

    def prepacked(self, weight: Tensor) -> Products | None:
        return prepacked(weight) if self._choices.prepacks(weight.dtype) else None

    def fused(self, weight: Tensor, activation: nn.Module) -> Products | None:
        fuses = type(activation) is nn.GELU and self._choices.prepacks(weight.dtype)
        return prepacked(weight, str(activation.approximate)) if fuses else None

    def quantised(self, weight: Tensor) -> Products:
        return integers.quantised(weight) if torch.cpu.get_capabilities().get("avx2") else super().quantised(weight)

    def free_memory(self) -> int:
        free = psutil.virtual_memory().available
        with suppress(OSError, ValueError):  # A container's limit, if it has one.
            free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
        return free

    def overhead(self) -> int:
        return psutil.Process().memory_info().rss + _KERNEL_BYTES

    def peak_memory(self) -> int:
        if sys.platform == "win32":
            return psutil.Process().memory_info().peak_wset
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

    def claim_process(self) -> None:
        # oneDNN keeps the code of 1,024 products by default, and with packed tokens few shapes ever come again.
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, "256")
        heap.keep()

    def reusing_memory(self) -> AbstractContextManager[None]:
        return heap.kept()

    def trim(self) -> None:
        heap.trim()

    def attend(self, q: Tensor, k: Tensor, v: Tensor, rectangle: Rectangle, options: AttentionOptions) -> Tensor:
        """torch's fused kernel has no dropout, and in bf16 it runs at a third of the speed of plain products."""
        dtype, scores = q.dtype, q.shape[:3].numel() * k.shape[2]
        fast = self.is_fast_at(dtype) and scores > _FEW_SCORES
        if not fast:
            q, k, v = (x.to(torch.float32, memory_format=torch.contiguous_format) for x in (q, k, v))
        if not (options.dropout or (fast and k.shape[2] <= _MOST_PLAIN_KEYS)):
            return super().attend(q, k, v, rectangle, options).to(dtype)
        mask = rectangle.mask(options, q)
        if mask is not None and rectangle.is_triangular(options) and q.shape[2] > QUERY_BLOCK:
            return causal_attention(q, k, v, mask, options).to(dtype)
        return plain_attention(q, k, v, mask, options).to(dtype)
