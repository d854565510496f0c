"""`head=lm`: predict each next token."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, Register, hookimpl, record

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
