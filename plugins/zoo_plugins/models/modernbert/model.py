"""ModernBERT (Warner et al. 2024): a pre-norm encoder with rotary positions, and local attention in most layers."""

from torch import Tensor, nn

from zoo.api import Output
from zoo.nn import (
    ACTIVATIONS,
    Attention,
    Dropout,
    Embedding,
    FeedForward,
    LayerNorm,
    Linear,
    Model,
    Packed,
    PreNormBlock,
    Rotary,
    Stage,
    VocabularyReadout,
    chain,
)
from zoo_plugins.models.modernbert import ModernBert


def norm(config: ModernBert) -> nn.Module:
    return LayerNorm(config.hidden_size, config.norm_eps, bias=config.norm_bias)


class Embeddings(Stage):
    def __init__(self, config: ModernBert) -> None:
        super().__init__()
        self.words = Embedding(config.vocab_size, config.hidden_size, std=config.init_std, padding_id=config.padding_id)
        self.norm = norm(config)
        self.dropout = Dropout(config.embedding_dropout)

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        return self.dropout(self.norm(self.words(ids)))


def blocks(config: ModernBert) -> list[Stage]:
    size, std = config.hidden_size, config.init_std
    out_std = std / (2 * config.num_layers) ** 0.5
    near, far = (
        Rotary(Rotary.frequencies(size // config.num_heads, theta))
        for theta in (config.local_rope_theta, config.global_rope_theta)
    )

    def block(index: int) -> Stage:
        local = config.layer_types[index] == "sliding_attention" if config.layer_types else index % config.global_every
        return PreNormBlock(
            Attention(
                size,
                config.num_heads,
                causal=False,
                dropout=config.attention_dropout,
                std=std,
                out_std=out_std,
                bias=config.attention_bias,
                out_bias=config.attention_bias,
                rotary=near if local else far,
                reach=config.local_attention // 2 if local else None,
            ),
            FeedForward(
                size,
                config.ffn_size,
                config.activation,
                std=std,
                out_std=out_std,
                bias=config.mlp_bias,
                gated=True,
                inner_dropout=config.mlp_dropout,
            ),
            # The embeddings end in a norm, so the first block needs none.
            norms=(norm(config) if index else nn.Identity(), norm(config)),
            dropouts=(config.attention_dropout, 0),
        )

    return [block(index) for index in range(config.num_layers)]


def readout(config: ModernBert, output: Output, words: Embedding) -> nn.Module:
    size, std = config.hidden_size, config.init_std
    if output.kind == "hidden":
        return nn.Identity()
    dense = Linear(size, size, std=std, bias=config.classifier_bias)
    transform = chain(dense=dense, activation=ACTIVATIONS[config.classifier_activation](), norm=norm(config))
    if output.kind == "masked":
        return nn.ModuleDict(
            {"masked": VocabularyReadout(words.weight, std=std, bias=config.decoder_bias, transform=transform)}
        )
    score = Linear(size, output.size, std=size**-0.5)
    return chain(transform=transform, dropout=Dropout(config.classifier_dropout), score=score)


def build(config: ModernBert, output: Output) -> Model:
    embeddings = Embeddings(config)
    return Model(embeddings, blocks(config), readout(config, output, embeddings.words), norm(config))
