"""`mlm`, `nsp` and `pretraining`: BERT's two objectives, alone or together."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import Count, HeadConfig, Register, Share, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Objective(HeadConfig):
    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.pretraining.task import PretrainingTask

        return PretrainingTask(self, setup)

    def usual_length(self) -> int:
        return 512

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        return {}


@record
class Nsp(Objective):
    output_kind = "next_sentence"
    draws_examples = True


@record
class Mlm(Objective):
    output_kind = "masked"

    # The share of tokens to predict.
    mask_rate: Share = 0.15
    # The most tokens to predict in a sequence.
    mask_tokens: Count | None = None
    # Whether a word's pieces are chosen together.
    whole_word: bool = False


@record
class Pretraining(Mlm):
    output_kind = "pretraining"
    draws_examples = True


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("mlm", Mlm(), "Masked-token prediction on plain text")
    register("nsp", Nsp(), "Whether one run of sentences follows another")
    register("pretraining", Pretraining(), "mlm and nsp together, as BERT was pretrained")
