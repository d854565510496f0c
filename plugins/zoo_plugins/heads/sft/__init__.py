"""`head=sft`: learn to reply."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, Register, hookimpl, record

if TYPE_CHECKING:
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
