"""`head=embed`: a vector for each text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from zoo.api import Count, HeadConfig, Pooling, Positive, Register, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import Checkpoint
    from zoo.nn import Task, TaskSetup


@record
class Embed(HeadConfig):
    """A field left at None takes the checkpoint's value, also from a sentence-transformers folder."""

    output_kind = "hidden"

    # How the states become one vector. None means the checkpoint's, or else `mean`, and `last` for a decoder.
    pooling: Pooling | None = None
    # Whether vectors have length 1. None means the checkpoint's choice, or else yes.
    normalize: bool | None = None
    # Whether texts are put in lower case first.
    lower_case: bool | None = None
    # The default of `data.max_length`.
    max_tokens: Count | None = None
    # What cosines are multiplied by in the loss.
    scale: Positive = 20.0

    def build(self, setup: TaskSetup) -> Task:
        from zoo_plugins.heads.embed.task import Embedding

        return Embedding(self, setup)

    def usual_length(self) -> int:
        return self.max_tokens or super().usual_length()

    def recognize(self, checkpoint: Checkpoint) -> dict[str, Any] | None:
        from zoo_plugins.heads.embed.folder import read_settings

        return read_settings(checkpoint.files)

    def synthetic_row(self, words: list[str], label: int) -> dict[str, Any]:
        return {"text": " ".join(words[:2]), "text_pair": " ".join(words[1::-1])}


@hookimpl
def zoo_heads(register: Register[HeadConfig]) -> None:
    register("embed", Embed(), "A vector for each text, trained on pairs with in-batch negatives")
