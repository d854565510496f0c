"""The record of a head. It imports its task only when asked to build it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

from zoo.config.record import Record, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class HeadConfig(Record, ABC):
    """A task. Its fields are saved with the model."""

    # The kind of output that the model family has to offer; see `Output`.
    output_kind: ClassVar[str]
    # The format of labelled files whose extension does not settle it.
    file_format: ClassVar[str | None] = None
    # Whether the task draws its examples at random. Only then does `TaskSetup.seed` follow the run's seed.
    draws_examples: ClassVar[bool] = False

    @abstractmethod
    def build(self, setup: TaskSetup) -> Task: ...

    def usual_length(self) -> int:
        """The default of `data.max_length`, where the model has as many positions."""
        return 8192

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        """This head's settings, from a foreign checkpoint with the right kind of output.

        None if the checkpoint was trained for another task.
        """
        return None

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any] | None:
        """A row for `data=synthetic`, made of these words and a label of 0 or 1.

        None if the head takes ready token ids in `text`, and the label in `label`.
        """
        return None

    def over(self, stored: HeadConfig | None) -> Self:
        """These settings, with those left at None taken from the checkpoint's head."""
        inherited = {} if stored is None else vars(stored)
        return replace(self, **{key: value for key, value in inherited.items() if getattr(self, key) is None})
