"""`head=classify`: one label for a text or a pair of texts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.nn import Task, TaskSetup


@record
class Classify(HeadConfig):
    """A field left at None takes the value that the checkpoint's head was saved with."""

    output_kind = "sequence"

    # In the order of the scores. Otherwise they are collected from the training data and sorted.
    labels: list[str | int] | None = None
    # Whether a whole number in the data may stand for the label at that position. True if someone chose the order.
    numbered: bool | None = None
    # A template with {text} and, for pairs, {text_pair}. Otherwise the tokenizer lays the texts out.
    prompt: str | None = None
    # Gives the scores a bias in families that usually have none.
    bias: bool | None = None

    def __post_init__(self) -> None:
        if self.prompt is not None and "{text}" not in self.prompt:
            raise ValueError("prompt must contain {text}, and {text_pair} for a pair; data.text names the column")

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.classify.task import Classification

        return Classification(self, setup)

    def recognize(self, config: Mapping[str, Any]) -> dict[str, Any] | None:
        names = config.get("id2label") or {str(index): f"LABEL_{index}" for index in range(config.get("num_labels", 2))}
        if len(names) < 2 or config.get("problem_type") not in (None, "single_label_classification"):
            return None
        return {"labels": [names.get(str(index)) for index in range(len(names))], "numbered": True}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("classify", Classify(), "One label for a text or a pair of texts")
