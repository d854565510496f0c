"""`head=tag`: a label for each word."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import Count as Count
from zoo.api import HeadConfig, Register, hookimpl, record
from zoo.api import Pooling as Pooling
from zoo.api import Positive as Positive
from zoo.api import Share as Share
from zoo.api import Steps as Steps
from zoo.api import ZooError as ZooError
from zoo_plugins.heads.labelled import Labelled
from zoo_plugins.heads.labelled import stored_labels as stored_labels

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint as Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Tag(Labelled):
    output_kind = "token"
    file_format = "conll"

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.tag.task import Tagging

        return Tagging(self, setup)

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any]:
        return {"tokens": words, "tags": ["B-first", *["O"] * (len(words) - 1)]}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("tag", Tag(), "A label for each word, such as named entities")
