"""`backend=cpu`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import BackendConfig, Count, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Backend


@record
class Cpu(BackendConfig):
    priority = 0

    # None leaves the number to torch.
    threads: Count | None = None

    def build(self) -> Backend:
        from zoo_plugins.backends.cpu.backend import CpuBackend

        return CpuBackend(self)


@hookimpl
def zoo_backends(register: Register[BackendConfig]) -> None:
    register("cpu", Cpu(), "The processor, with the matrix products that measure fastest on it")
