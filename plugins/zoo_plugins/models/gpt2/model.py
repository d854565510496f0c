"""GPT-2 (Radford et al. 2019): a pre-norm decoder with learned positions."""

from torch import Tensor, nn

from zoo.api import Output, ZooError
from zoo.nn import (
    Attention,
    Dropout,
    Embedding,
    FeedForward,
    LayerNorm,
    Linear,
    Model,
    Packed,
    PreNormBlock,
    Stage,
    VocabularyReadout,
    chain,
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


def block(config: Gpt2) -> Stage:
    size, std = config.hidden_size, config.init_std
    out_std = std / (2 * config.num_layers) ** 0.5
    return PreNormBlock(
        Attention(
            size,
            config.num_heads,
            causal=True,
            dropout=config.attention_dropout,
            std=std,
            out_std=out_std,
            bias=config.qkv_bias,
            out_bias=config.attention_out_bias,
        ),
        FeedForward(size, config.inner_size, config.activation, std=std, out_std=out_std, bias=config.mlp_bias),
        norms=(LayerNorm(size, config.norm_eps), LayerNorm(size, config.norm_eps)),
        dropouts=(config.hidden_dropout, config.hidden_dropout),
    )


def readout(config: Gpt2, output: Output, words: Embedding) -> nn.Module:
    size, std = config.hidden_size, config.init_std
    match output.kind:
        case "next_token":
            return VocabularyReadout(words.weight, std=std, tied=config.tied)
        case "sequence":
            # The bias is saved through the pseudo-inverse of the matrix, which must be well conditioned.
            if output.bias and 2 * output.size > size:
                raise ZooError(f"A score bias can be saved for at most {size // 2} labels. Set head.bias=false.")
            return chain(score=Linear(size, output.size, std=std, bias=output.bias))
        case "token":
            return chain(dropout=Dropout(config.token_dropout), token=Linear(size, output.size, std=std))
        case "span":
            return chain(span=Linear(size, 2, std=std))
    return nn.Identity()


def build(config: Gpt2, output: Output) -> Model:
    embeddings, norm = Embeddings(config), LayerNorm(config.hidden_size, config.norm_eps)
    blocks = [block(config) for _ in range(config.num_layers)]
    return Model(embeddings, blocks, readout(config, output, embeddings.words), norm)
