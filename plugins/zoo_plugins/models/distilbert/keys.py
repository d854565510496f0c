"""DistilBERT's tensors as transformers names them."""

from zoo.api import Output
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.models.bert.keys import ALIASES, BUFFERS
from zoo_plugins.models.distilbert import DistilBert

_LAYER = "distilbert.transformer.layer.{n}"


def key_table(config: DistilBert, output: Output) -> KeyTable:
    return KeyTable(
        prefix="distilbert.",
        keys=[
            Key("embeddings.words", "distilbert.embeddings.word_embeddings"),
            Key("embeddings.positions", "distilbert.embeddings.position_embeddings"),
            Key("embeddings.norm", "distilbert.embeddings.LayerNorm"),
            Key("blocks.{n}.attention.qkv", tuple(f"{_LAYER}.attention.{part}_lin" for part in "qkv")),
            Key("blocks.{n}.attention.out", f"{_LAYER}.attention.out_lin"),
            Key("blocks.{n}.attention_norm", f"{_LAYER}.sa_layer_norm"),
            Key("blocks.{n}.feed_forward.up", f"{_LAYER}.ffn.lin1"),
            Key("blocks.{n}.feed_forward.down", f"{_LAYER}.ffn.lin2"),
            Key("blocks.{n}.feed_forward_norm", f"{_LAYER}.output_layer_norm"),
            Key("readout.pooler", "pre_classifier", part="optional"),
            Key("readout.score", "classifier", part="head"),
            Key("readout.span", "qa_outputs", part="optional"),
            Key("readout.masked", "vocab_projector", part="optional"),
            Key("readout.masked.transform.dense", "vocab_transform", part="optional"),
            Key("readout.masked.transform.norm", "vocab_layer_norm", part="optional"),
        ],
        buffers=BUFFERS,
        aliases=ALIASES,
        tied={"vocab_projector.weight": "distilbert.embeddings.word_embeddings.weight"},
    )
