"""The settings of every head that has named labels."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint


@record
class Labelled(HeadConfig):
    """A field left at None takes the value that the checkpoint's head was saved with."""

    # In the order of the scores. Otherwise they are collected from the training data and sorted.
    labels: list[str | bool | int | float] | None = None
    # Whether a whole number in the data may stand for the label at that position. True if someone chose the order.
    numbered: bool | None = None

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return {"labels": stored_labels(checkpoint), "numbered": True}


def stored_labels(checkpoint: Checkpoint) -> list[str]:
    names = checkpoint.config.get("id2label")
    if not names:
        return [f"LABEL_{index}" for index in range(checkpoint.config.get("num_labels", 2))]
    return [names.get(str(index)) for index in range(len(names))]
