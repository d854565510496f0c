"""A model is a list of stages, then a final norm and a readout."""

from collections.abc import Iterable
from typing import ClassVar

from torch import Tensor, nn

from zoo.errors import ZooError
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
        for path, module in self.named_modules():
            _require_fillable(path, module)

    def run_stage(self, index: int, x: Tensor, batch: Packed) -> Tensor:
        """One stage's output. The last one's holds only the tokens that the head wants. After it comes `norm`."""
        if index == len(self.stages):
            return self.norm(x)
        stage = self.stages[index]
        if index < len(self.stages) - 1:
            return stage(x, batch)
        return stage(x, batch.final) if stage.narrows else batch.final.narrow(stage(x, batch))


def _require_fillable(path: str, module: nn.Module) -> None:
    """A model is built without values. Parameters get theirs afterwards, and nothing else does."""
    constants = [name for name, value in vars(module).items() if isinstance(value, Tensor) and value.is_meta]
    for name in (*constants, *dict(module.named_buffers(recurse=False))):
        raise ZooError(
            f"The model's {path}.{name} is a tensor that zoo would neither fill nor save. Its plugin needs to make it "
            'a parameter, or a plain attribute that is created with device="cpu" and moved in `forward`.'
        )
    for name, parameter in module.named_parameters(recurse=False):
        if not parameter.ndim:
            raise ZooError(f"The model's {path}.{name} has no dimensions. Its plugin needs to give it the shape [1].")
        if not hasattr(module, "reset_parameters"):
            raise ZooError(
                f"The model's {path}.{name} would have no first value. "
                f"Its plugin needs to set one in {type(module).__name__}.reset_parameters."
            )
