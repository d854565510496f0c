"""RoBERTa (Liu et al. 2019): BERT's encoder under other heads."""

from torch import nn

from zoo.api import Output
from zoo.nn import Dropout, Embedding, Linear, Model, VocabularyReadout, chain
from zoo_plugins.models.bert.model import Embeddings, block, transform
from zoo_plugins.models.roberta import Roberta


def readout(config: Roberta, output: Output, words: Embedding) -> nn.Module:
    size, std, rate = config.hidden_size, config.init_std, config.score_dropout
    match output.kind:
        case "sequence":
            pooler, score = Linear(size, size, std=std), Linear(size, output.size, std=std)
            return chain(before=Dropout(rate), pooler=pooler, tanh=nn.Tanh(), after=Dropout(rate), sequence=score)
        case "token":
            return chain(dropout=Dropout(rate), token=Linear(size, output.size, std=std))
        case "span":
            return chain(span=Linear(size, 2, std=std))
        case "masked":
            before = transform(size, "gelu", eps=config.norm_eps, std=std)
            return nn.ModuleDict({"masked": VocabularyReadout(words.weight, std=std, bias=True, transform=before)})
    return nn.Identity()


def build(config: Roberta, output: Output) -> Model:
    embeddings = Embeddings(config)
    return Model(
        embeddings, [block(config) for _ in range(config.num_layers)], readout(config, output, embeddings.words)
    )
