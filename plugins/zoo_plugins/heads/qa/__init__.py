"""`head=qa`: the span of a context that answers a question."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import Count, HeadConfig, Register, Steps, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Qa(HeadConfig):
    output_kind = "span"

    # Tokens that neighbouring windows of a context share, up to half a window.
    overlap: Steps = 128
    # A longer question is cut.
    max_question_tokens: Count = 64
    # The longest span that is predicted.
    max_answer_tokens: Count = 30
    # Whether "no answer" is a possible answer. None means yes if the labelled data has such questions.
    unanswerable: bool | None = None

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.qa.task import QuestionAnswering

        return QuestionAnswering(self, setup)

    def usual_length(self) -> int:
        return 384

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return {}

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any]:
        return {"question": ["First?", "Last?"][label], "context": " ".join(words), "answers": words[-label]}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("qa", Qa(), "The span of a context that answers a question, as in SQuAD")
