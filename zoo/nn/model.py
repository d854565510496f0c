"""A model is a list of stages, then a final norm and a readout."""

from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor, nn

from zoo.nn.packed import Packed


class Stage(nn.Module):
    """`forward(x, batch)` maps [T, H] to [T, H]. The first stage gets the token ids as x."""

    # Whether `forward` returns only the rows `batch.narrow(x)`. That saves most of the last block's work.
    narrows: ClassVar[bool] = False


class Model(nn.Module):
    """A head gets the last stage's output, put through `norm`, and applies `readout` to it."""

    def __init__(
        self, embeddings: Stage, blocks: Iterable[Stage], readout: nn.Module, norm: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.stages = [embeddings, *blocks]
        self.embeddings = embeddings
        self.blocks = nn.ModuleList(self.stages[1:])
        self.norm = norm or nn.Identity()
        self.readout = readout

    def run_stage(self, index: int, x: Tensor, batch: Packed) -> Tensor:
        """One stage's output. The last one's holds only the tokens that the head wants. After it comes `norm`."""
        if index == len(self.stages):
            return self.norm(x)
        stage = self.stages[index]
        if index < len(self.stages) - 1:
            return stage(x, batch)
        return stage(x, batch.final) if stage.narrows else batch.final.narrow(stage(x, batch))
