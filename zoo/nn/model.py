"""A model is a list of stages, then a readout."""

from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor, nn

from zoo.nn.packed import Packed


class Stage(nn.Module):
    """`forward(x, batch)` maps [T, H] to [T, H]. The first stage gets the token ids as x."""

    # Whether `forward` returns only the rows `batch.narrow(x)`. That saves most of the last block's work.
    narrows: ClassVar[bool] = False


class Model(nn.Module):
    """The readout holds everything after the last block, a final norm included."""

    def __init__(self, embeddings: Stage, blocks: Iterable[Stage], readout: nn.Module) -> None:
        super().__init__()
        self.embeddings = embeddings
        self.blocks = nn.ModuleList(blocks)
        self.readout = readout

    @property
    def stages(self) -> list[nn.Module]:
        return [self.embeddings, *self.blocks]

    def run_stage(self, index: int, x: Tensor, batch: Packed) -> Tensor:
        """One stage's output. The last one's holds only the tokens that the head wants."""
        stage = self.stages[index]
        if index < len(self.blocks):
            return stage(x, batch)
        return stage(x, batch.final) if stage.narrows else batch.final.narrow(stage(x, batch))
