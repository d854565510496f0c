"""DistilBERT (Sanh et al. 2019): BERT without segments, and without dropout on the attention's output."""

from torch import Tensor, nn

from zoo.api import Output
from zoo.nn import (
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
from zoo_plugins.models.bert.model import transform
from zoo_plugins.models.distilbert import DistilBert

_EPS = 1e-12


class Embeddings(Stage):
    def __init__(self, config: DistilBert) -> None:
        super().__init__()
        size, std = config.hidden_size, config.init_std
        self.words = Embedding(config.vocab_size, size, std=std, padding_id=config.padding_id)
        self.positions = Embedding(config.max_positions, size, std=std)
        self.norm = LayerNorm(size, _EPS)
        self.dropout = Dropout(config.hidden_dropout)

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        return self.dropout(self.norm(self.words(ids) + self.positions(batch.positions)))


def block(config: DistilBert) -> Stage:
    size, std = config.hidden_size, config.init_std
    return PostNormBlock(
        Attention(size, config.num_heads, causal=False, dropout=config.attention_dropout, std=std, out_std=std),
        FeedForward(size, config.ffn_size, config.activation, std=std, out_std=std),
        norms=(LayerNorm(size, _EPS), LayerNorm(size, _EPS)),
        dropouts=(0, config.hidden_dropout),
    )


def readout(config: DistilBert, output: Output, words: Embedding) -> nn.Module:
    size, std = config.hidden_size, config.init_std
    match output.kind:
        case "sequence":
            pooler, score = Linear(size, size, std=std), Linear(size, output.size, std=std)
            return chain(pooler=pooler, relu=nn.ReLU(), dropout=Dropout(config.classifier_dropout), score=score)
        case "token":
            return chain(dropout=Dropout(config.hidden_dropout), score=Linear(size, output.size, std=std))
        case "span":
            return chain(dropout=Dropout(config.span_dropout), span=Linear(size, 2, std=std))
        case "masked":
            before = transform(size, config.activation, eps=_EPS, std=std)
            return nn.ModuleDict({"masked": VocabularyReadout(words.weight, std=std, bias=True, transform=before)})
    return nn.Identity()


def build(config: DistilBert, output: Output) -> Model:
    embeddings = Embeddings(config)
    return Model(
        embeddings, [block(config) for _ in range(config.num_layers)], readout(config, output, embeddings.words)
    )
