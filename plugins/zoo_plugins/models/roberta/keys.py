"""RoBERTa's tensors as transformers names them."""

from zoo.api import Output
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.models.bert.keys import ALIASES, BUFFERS, encoder_keys
from zoo_plugins.models.roberta import Roberta


def key_table(config: Roberta, output: Output) -> KeyTable:
    return KeyTable(
        prefix="roberta.",
        keys=[
            *encoder_keys("roberta"),
            Key("readout.pooler", "classifier.dense", part="optional"),
            Key("readout.sequence", "classifier.out_proj", part="head"),
            Key("readout.token", "classifier", part="head"),
            Key("readout.span", "qa_outputs", part="optional"),
            Key("readout.masked", "lm_head", part="optional"),
            Key("readout.masked.transform.dense", "lm_head.dense", part="optional"),
            Key("readout.masked.transform.norm", "lm_head.layer_norm", part="optional"),
        ],
        other_heads=["roberta.pooler.dense"],
        buffers=BUFFERS,
        aliases=ALIASES,
        tied={
            "lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight",
            "lm_head.decoder.bias": "lm_head.bias",
        },
    )
