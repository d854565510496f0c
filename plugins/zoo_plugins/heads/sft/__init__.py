"""`head=sft`: learn to reply."""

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
    from zoo.checkpoint import Checkpoint as Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Sft(HeadConfig):
    output_kind = "next_token"

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.sft.task import Replying

        return Replying(self, setup)

    def usual_length(self) -> int:
        return 2048

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any]:
        return {"prompt": f"Count from {words[0]}", "response": " ".join(words[1:])}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("sft", Sft(), "Replies to prompts or chat messages, with the loss on the replies only")
