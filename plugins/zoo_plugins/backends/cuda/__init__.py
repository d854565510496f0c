"""`backend=cuda`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from zoo.api import BackendConfig, Register, Steps, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Backend


@record
class Cuda(BackendConfig):
    priority = 10

    # The first rank on a host takes this one, the second the next, and so on.
    device: Steps = 0
    # Whether blocks go through `torch.compile`, which delays the first step and needs a C compiler.
    compile: bool = False

    @property
    def index(self) -> int:
        return self.device + int(os.environ.get("LOCAL_RANK", 0))

    def missing(self) -> str | None:
        import torch

        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return None if self.index < count else f"torch {torch.__version__} finds {count} CUDA devices"

    def build(self) -> Backend:
        from zoo_plugins.backends.cuda.backend import CudaBackend

        return CudaBackend(self)


@hookimpl
def zoo_backends(register: Register[BackendConfig]) -> None:
    register("cuda", Cuda(), "An NVIDIA GPU")
