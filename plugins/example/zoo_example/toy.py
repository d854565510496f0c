"""`backend=toy`. It computes on the processor, but copies what it is sent and holds those copies to a budget."""

import atexit
import sys
import weakref
from collections import Counter
from collections.abc import Sequence
from threading import RLock

import torch
from torch import Tensor

from zoo.api import ZooError
from zoo.nn import Backend

from .extras import Toy


class Accelerator(Backend):
    device = torch.device("cpu")
    micro_batch_tokens = 128
    update_size = 1 << 16

    def __init__(self, config: Toy) -> None:
        self._budget, self._live, self._peak = int(config.megabytes * 1e6), 0, 0
        self.transfers: Counter[str] = Counter()
        # Transfers come from a second thread, and the garbage collector may release a tensor at any point.
        self._lock = RLock()

    def is_fast_at(self, dtype: torch.dtype) -> bool:
        return False

    def peak_memory(self) -> int:
        return self._peak

    def free_memory(self) -> int:
        return self._budget - self._live

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        tensor = super().empty(shape, dtype)
        self._take(tensor.nbytes)
        weakref.finalize(tensor.untyped_storage(), self._take, -tensor.nbytes)
        return tensor

    def to_device(self, tensor: Tensor) -> Tensor:
        self._count("to the device")
        return self.empty(tensor.shape, tensor.dtype).copy_(tensor)

    def to_host(self, tensor: Tensor, into: Tensor | None = None) -> Tensor:
        self._count("to the host")
        return (self.host_empty(tensor.shape, tensor.dtype) if into is None else into).copy_(tensor)

    def claim_process(self) -> None:
        atexit.register(self._report)

    def _take(self, size: int) -> None:
        with self._lock:
            if size > self.free_memory():
                raise ZooError(
                    f"The toy accelerator's {self._budget / 1e6:g} MB are full. "
                    "Set execution=phased, or raise backend.megabytes."
                )
            self._live += size
            self._peak = max(self._peak, self._live)

    def _count(self, direction: str) -> None:
        with self._lock:
            self.transfers[direction] += 1

    def _report(self) -> None:
        for direction, count in self.transfers.items():
            print(f"toy: {count:,} transfers {direction}", file=sys.stderr)
