"""BERT (Devlin et al. 2019): a post-norm encoder with learned positions and segments."""

from torch import Tensor, nn

from zoo.api import Output
from zoo.nn import Attention, Dropout, Embedding, FeedForward, LayerNorm, Linear, Model, Packed, Stage
from zoo_plugins.models.bert import Bert


class Embeddings(Stage):
    def __init__(self, config: Bert) -> None:
        super().__init__()
        size, std = config.hidden_size, config.init_std
        self.words = Embedding(config.vocab_size, size, std=std, padding_id=config.padding_id)
        self.positions = Embedding(config.max_positions, size, std=std)
        self.segments = Embedding(config.num_segments, size, std=std)
        self.norm = LayerNorm(size, config.norm_eps)
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        return self.dropout(
            self.norm(self.words(ids) + self.segments(batch.segments) + self.positions(batch.positions))
        )


class Block(Stage):
    narrows = True

    def __init__(self, config: Bert) -> None:
        super().__init__()
        size, std = config.hidden_size, config.init_std
        self.attention = Attention(
            size, config.num_heads, causal=False, dropout=config.attention_dropout, std=std, out_std=std
        )
        self.attention_norm = LayerNorm(size, config.norm_eps)
        self.feed_forward = FeedForward(size, config.ffn_size, config.activation, std=std, out_std=std)
        self.feed_forward_norm = LayerNorm(size, config.norm_eps)
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        x = self.attention_norm(batch.narrow(x) + self.dropout(self.attention(x, batch)))
        return self.feed_forward_norm(x + self.dropout(self.feed_forward(x)))


class Classifier(nn.Module):
    def __init__(self, config: Bert, size: int) -> None:
        super().__init__()
        self.pooler = Linear(config.hidden_size, config.hidden_size, std=config.init_std)
        self.dropout = Dropout(
            config.hidden_dropout if config.classifier_dropout is None else config.classifier_dropout
        )
        self.score = Linear(config.hidden_size, size, std=config.init_std)

    def forward(self, x: Tensor) -> Tensor:
        return self.score(self.dropout(self.pooler(x).tanh()))


def build(config: Bert, output: Output) -> Model:
    return Model(Embeddings(config), [Block(config) for _ in range(config.num_layers)], Classifier(config, output.size))
