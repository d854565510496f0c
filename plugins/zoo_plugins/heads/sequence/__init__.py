"""`classify`, `multilabel` and `regress`: scores for a text or a pair of texts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import HeadConfig, Register, Share, hookimpl, record
from zoo_plugins.heads.labelled import Labelled, stored_labels

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Scoring(HeadConfig):
    output_kind = "sequence"

    # A template with `{text}` and, for pairs, `{text_pair}`. Otherwise the tokenizer lays the texts out.
    prompt: str | None = None
    # Gives the scores a bias in families that usually have none.
    bias: bool | None = None

    def __post_init__(self) -> None:
        if self.prompt is not None and "{text}" not in self.prompt:
            raise ValueError("prompt must contain {text}, and {text_pair} for a pair; data.text names the column")


@record
class Classify(Scoring, Labelled):
    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.sequence.classify import Classification

        return Classification(self, setup)

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return super().recognize(checkpoint) if _problem(checkpoint) == "single_label_classification" else None


@record
class Multilabel(Scoring, Labelled):
    # The probability from which a label counts as present. None means the checkpoint's, or else 0.5.
    threshold: Share | None = None

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.sequence.multilabel import MultilabelClassification

        return MultilabelClassification(self, setup)

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return super().recognize(checkpoint) if _problem(checkpoint) == "multi_label_classification" else None


@record
class Regress(Scoring):
    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.sequence.regress import Regression

        return Regression(self, setup)

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return {} if _problem(checkpoint) == "regression" and len(stored_labels(checkpoint)) == 1 else None


def _problem(checkpoint: Checkpoint) -> str:
    usual = "regression" if len(stored_labels(checkpoint)) == 1 else "single_label_classification"
    return checkpoint.config.get("problem_type") or usual


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("classify", Classify(), "One label for a text or a pair of texts")
    register("multilabel", Multilabel(), "Any number of labels for a text or a pair of texts")
    register("regress", Regress(), "A number for a text or a pair of texts")
