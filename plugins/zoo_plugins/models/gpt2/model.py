"""GPT-2 (Radford et al. 2019): a pre-norm decoder with learned positions."""

from torch import Tensor, nn

from zoo.api import Output
from zoo.nn import (
    Attention,
    Dropout,
    Embedding,
    FeedForward,
    LayerNorm,
    Model,
    Packed,
    ScoreReadout,
    Stage,
    VocabularyReadout,
)
from zoo_plugins.models.gpt2 import Gpt2


class Embeddings(Stage):
    def __init__(self, config: Gpt2) -> None:
        super().__init__()
        self.words = Embedding(config.vocab_size, config.hidden_size, std=config.init_std)
        self.positions = Embedding(config.max_positions, config.hidden_size, std=config.init_std)
        self.dropout = Dropout(config.embedding_dropout)

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        return self.dropout(self.words(ids) + self.positions(batch.positions))


class Block(Stage):
    narrows = True

    def __init__(self, config: Gpt2) -> None:
        super().__init__()
        size, std = config.hidden_size, config.init_std
        out_std = std / (2 * config.num_layers) ** 0.5
        self.attention_norm = LayerNorm(size, config.norm_eps)
        self.attention = Attention(
            size, config.num_heads, causal=True, dropout=config.attention_dropout, std=std, out_std=out_std
        )
        self.feed_forward_norm = LayerNorm(size, config.norm_eps)
        self.feed_forward = FeedForward(size, config.ffn_size or 4 * size, config.activation, std=std, out_std=out_std)
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, x: Tensor, batch: Packed) -> Tensor:
        x = batch.narrow(x) + self.dropout(self.attention(self.attention_norm(x), batch))
        return x + self.dropout(self.feed_forward(self.feed_forward_norm(x)))


def build(config: Gpt2, output: Output) -> Model:
    embeddings, norm = Embeddings(config), LayerNorm(config.hidden_size, config.norm_eps)
    readout: nn.Module
    if output.kind == "vocabulary":
        readout = VocabularyReadout(norm, embeddings.words.weight, tied=config.tied, std=config.init_std)
    else:
        readout = ScoreReadout(norm, config.hidden_size, output.size, bias=output.bias, std=config.init_std)
    return Model(embeddings, [Block(config) for _ in range(config.num_layers)], readout)
