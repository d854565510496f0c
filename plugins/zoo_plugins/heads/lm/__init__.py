"""`head=lm`: predict each next token."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import Count as Count
from zoo.api import HeadConfig, Register, hookimpl, record
from zoo.api import Pooling as Pooling
from zoo.api import Positive as Positive
from zoo.api import Share as Share
from zoo.api import Steps as Steps
from zoo.api import ZooError as ZooError
from zoo_plugins.heads.labelled import Labelled as Labelled
from zoo_plugins.heads.labelled import stored_labels as stored_labels

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Lm(HeadConfig):
    output_kind = "next_token"

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.lm.task import LanguageModelling

        return LanguageModelling(self, setup)

    def usual_length(self) -> int:
        return 1024

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return {}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("lm", Lm(), "Next-token prediction on text cut into windows")
