"""The two arrangements of a transformer block."""

from torch import Tensor, nn

from zoo.nn.attention import Attention
from zoo.nn.dropout import drop
from zoo.nn.model import Stage
from zoo.nn.packed import Packed


class _Block(Stage):
    """What follows attention is `finish(x, attended)`. That sees no rows, and so a backend may compile it."""

    narrows = True

    def __init__(
        self,
        attention: Attention,
        feed_forward: nn.Module,
        norms: tuple[nn.Module, nn.Module],
        dropouts: tuple[float, float] = (0, 0),
    ) -> None:
        """`norms` and `dropouts` belong to the attention branch and to the feed-forward branch."""
        super().__init__()
        self.attention, self.feed_forward = attention, feed_forward
        self.attention_norm, self.feed_forward_norm = norms
        self.dropouts = dropouts

    def dropped(self, x: Tensor, branch: int) -> Tensor:
        """With the dropout of the attention branch, 0, or of the feed-forward branch, 1."""
        return drop(x, self.dropouts[branch]) if self.training else x


def _sum(stream: Tensor, branch: Tensor) -> Tensor:
    """torch would widen a 16-bit branch into a tensor of its own, and put the sum in yet another."""
    return stream + branch if branch.dtype == stream.dtype else branch.to(stream.dtype).add_(stream)


class PreNormBlock(_Block):
    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        return self.finish(batch.narrow(x), self.attention(self.attention_norm(x), batch))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = _sum(x, self.dropped(attended, 0))
        return _sum(x, self.dropped(self.feed_forward(self.feed_forward_norm(x)), 1))


class PostNormBlock(_Block):
    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        return self.finish(batch.narrow(x), self.attention(x, batch))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self.attention_norm(_sum(x, self.dropped(attended, 0)))
        return self.feed_forward_norm(_sum(x, self.dropped(self.feed_forward(x), 1)))
