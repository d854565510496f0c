"""The two attention kernels that every backend can run."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from zoo.api import AttentionConfig, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import AttentionKernel, Backend


@record
class Default(AttentionConfig):
    def build(self, backend: Backend) -> AttentionKernel:
        return backend.attention()


@record
class Compatible(AttentionConfig):
    def build(self, backend: Backend) -> AttentionKernel:
        from zoo.nn import on_rectangles
        from zoo_plugins.attention.compatible import attend

        return on_rectangles(partial(attend, backend))


@hookimpl
def zoo_attention_kernels(register: Register[AttentionConfig]) -> None:
    register("default", Default(), "The backend's fastest attention")
    register("compatible", Compatible(), "Plain matrix products and a softmax")
