"""BERT (Devlin et al. 2019): a post-norm encoder with learned positions and segments."""

from torch import Tensor, nn

from zoo.api import Activation, Output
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
    PostNormBlock,
    Stage,
    VocabularyReadout,
    chain,
)
from zoo_plugins.models.bert import Bert, Encoder


class Embeddings(Stage):
    def __init__(self, config: Encoder, *, learns: bool = True) -> None:
        super().__init__()
        size, std = config.hidden_size, config.init_std
        self.words = Embedding(config.vocab_size, size, std=std, padding_id=config.padding_id, learns=learns)
        self.positions = Embedding(config.max_positions, size, std=std)
        self.segments = Embedding(config.num_segments, size, std=std)
        self.norm = LayerNorm(size, config.norm_eps)
        self.dropout = Dropout(config.hidden_dropout)
        self.first_position = config.max_positions - config.context_length
        self.last_segment = config.num_segments - 1

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        x = self.words(ids) + self.segments(batch.segments.clamp(max=self.last_segment))
        return self.dropout(self.norm(x + self.positions(batch.positions + self.first_position)))


def block(config: Encoder, *, bias: bool = True, split: bool = False) -> Stage:
    size, std = config.hidden_size, config.init_std
    return PostNormBlock(
        Attention(
            size,
            config.num_heads,
            causal=False,
            dropout=config.attention_dropout,
            std=std,
            out_std=std,
            bias=bias,
            out_bias=bias,
            split=split,
        ),
        FeedForward(size, config.ffn_size, config.activation, std=std, out_std=std),
        norms=(LayerNorm(size, config.norm_eps), LayerNorm(size, config.norm_eps)),
        dropouts=(config.hidden_dropout, config.hidden_dropout),
    )


def transform(size: int, activation: Activation, *, eps: float, std: float) -> nn.Module:
    """What comes before the projection of a masked token."""
    return chain(dense=Linear(size, size, std=std), activation=ACTIVATIONS[activation](), norm=LayerNorm(size, eps))


def readout(config: Bert, output: Output, words: Embedding) -> nn.Module:
    size, std = config.hidden_size, config.init_std
    pooler = {"pooler": Linear(size, size, std=std), "tanh": nn.Tanh()}
    match output.kind:
        case "hidden":
            return nn.Identity()
        case "sequence":
            return chain(**pooler, dropout=Dropout(config.score_dropout), score=Linear(size, output.size, std=std))
        case "token":
            return chain(dropout=Dropout(config.score_dropout), score=Linear(size, output.size, std=std))
        case "span":
            return chain(span=Linear(size, 2, std=std))
    parts = nn.ModuleDict()
    if output.kind != "next_sentence":
        before = transform(size, config.activation, eps=config.norm_eps, std=std) if config.mlm_transform else None
        parts["masked"] = VocabularyReadout(words.weight, std=std, bias=config.mlm_bias, transform=before)
    if output.kind != "masked":
        parts["next_sentence"] = chain(**pooler, score=Linear(size, 2, std=std))
    return parts


def build(config: Bert, output: Output) -> Model:
    embeddings = Embeddings(config, learns=config.update_embedding_dict)
    blocks = [block(config, bias=config.attention_bias, split=config.split_qkv) for _ in range(config.num_layers)]
    return Model(embeddings, blocks, readout(config, output, embeddings.words))
