"""The processes of a job, and the groups that they work in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

from torch import Tensor

from zoo.config.execution import Execution

T = TypeVar("T")


@dataclass(frozen=True)
class Group:
    """The operations are those of a process that is alone. `distributed.py` has those that communicate."""

    size: int = 1
    rank: int = 0

    def share(self, rows: int) -> range:
        """This rank's rows of so many, divided as DTensor divides them."""
        most = -(-rows // self.size)
        return range(min(rows, self.rank * most), min(rows, (self.rank + 1) * most))

    def own(self, whole: Tensor) -> Tensor:
        rows = self.share(len(whole))
        return whole if self.size == 1 else whole[rows.start : rows.stop].clone()

    def gather(self, own: Tensor, shape: Sequence[int]) -> Tensor:
        return own

    def sum_(self, tensor: Tensor) -> Tensor:
        return tensor

    def own_sum(self, whole: Tensor) -> Tensor:
        return whole

    def broadcast_(self, tensor: Tensor, source: int) -> Tensor:
        return tensor

    def exchange(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]


ALONE = Group()


@dataclass(frozen=True)
class Ranks:
    world: Group = ALONE
    pipeline: Group = ALONE
    data: Group = ALONE
    tensor: Group = ALONE
    # The first and the last rank of a pipeline, which both hold a tied table.
    ends: Group = ALONE

    @classmethod
    def imagined(cls, execution: Execution) -> Self:
        """The first rank of a job that has not started, for planning."""
        return cls(*map(Group, (execution.ranks, execution.stages, execution.data_parallel, execution.tensor_parallel)))

    @property
    def leads(self) -> bool:
        """Whether this is the rank that writes `out`."""
        return self.world.rank == 0
