"""The two arrangements of a transformer block."""

from torch import Tensor, nn

from zoo.nn.attention import Attention
from zoo.nn.dropout import Dropout
from zoo.nn.model import Stage
from zoo.nn.packed import Packed


class _Block(Stage):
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
        self.attention_dropout, self.feed_forward_dropout = map(Dropout, dropouts)


class PreNormBlock(_Block):
    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        x = batch.narrow(x) + self.attention_dropout(self.attention(self.attention_norm(x), batch))
        return x + self.feed_forward_dropout(self.feed_forward(self.feed_forward_norm(x)))


class PostNormBlock(_Block):
    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        x = self.attention_norm(batch.narrow(x) + self.attention_dropout(self.attention(x, batch)))
        return self.feed_forward_norm(x + self.feed_forward_dropout(self.feed_forward(x)))
