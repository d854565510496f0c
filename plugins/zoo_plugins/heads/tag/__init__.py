"""`head=tag`: a label for each word."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, Register, hookimpl, record
from zoo_plugins.heads.labelled import Labelled

if TYPE_CHECKING:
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
