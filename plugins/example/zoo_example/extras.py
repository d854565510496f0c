"""A head, an optimizer, an attention kernel, a backend and a recipe: their records. Each loads its code when chosen."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

__zoo_api__ = 1

from zoo.api import (
    AttentionConfig,
    BackendConfig,
    Count,
    HeadConfig,
    OptimizerConfig,
    Positive,
    Rate,
    Recipe,
    Register,
    hookimpl,
    record,
)

if TYPE_CHECKING:
    from zoo.nn import AttentionKernel, Backend, Optimizer, Task, TaskSetup


@record
class Ordinal(HeadConfig):
    output_kind = "sequence"

    # None takes those of the checkpoint's head, or else those in the training data.
    grades: list[int] | None = None

    def build(self, setup: TaskSetup) -> Task:
        from .ordinal import Grading

        return Grading(self, setup)


@record
class RmsProp(OptimizerConfig):
    alpha: Rate = 0.99
    eps: Positive = 1e-8

    def build(self) -> Optimizer:
        from .rmsprop import RootMeanSquare

        return RootMeanSquare(self)


@record
class Chunked(AttentionConfig):
    queries: Count = 32

    def build(self, backend: Backend) -> AttentionKernel:
        from zoo.nn import on_rectangles

        from .chunked import attend

        return on_rectangles(partial(attend, self.queries))


@record
class Toy(BackendConfig):
    megabytes: Positive = 64

    def build(self) -> Backend:
        from .toy import Accelerator

        return Accelerator(self)


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("ordinal", Ordinal(), "A grade, such as one to five stars")


@hookimpl
def zoo_optimizers(register: Register[OptimizerConfig]) -> None:
    register("rmsprop", RmsProp(), "Steps divided by the gradient's running root mean square")


@hookimpl
def zoo_attention_kernels(register: Register[AttentionConfig]) -> None:
    register("chunked", Chunked(), "Plain attention, a few queries at a time")


@hookimpl
def zoo_backends(register: Register[BackendConfig]) -> None:
    register("toy", Toy(), "The processor, posing as an accelerator with little memory")


@hookimpl
def zoo_recipes(register: Register[Recipe]) -> None:
    path = Path(__file__).with_name("neox-on-toy.yaml")
    register("neox-on-toy", Recipe(path=path), "A GPT-NeoX that fits the toy accelerator only in phases")
