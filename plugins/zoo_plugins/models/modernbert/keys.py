"""ModernBERT's tensors as transformers names them."""

from zoo.api import Output
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.models.modernbert import ModernBert


def key_table(config: ModernBert, output: Output) -> KeyTable:
    transform = "readout.masked.transform" if output.kind == "masked" else "readout.transform"
    return KeyTable(
        prefix="model.",
        keys=[
            Key("embeddings.words", "model.embeddings.tok_embeddings"),
            Key("embeddings.norm", "model.embeddings.norm"),
            Key("blocks.{n}.attention_norm", "model.layers.{n}.attn_norm"),
            Key("blocks.{n}.attention.qkv", "model.layers.{n}.attn.Wqkv"),
            Key("blocks.{n}.attention.out", "model.layers.{n}.attn.Wo"),
            Key("blocks.{n}.feed_forward_norm", "model.layers.{n}.mlp_norm"),
            Key("blocks.{n}.feed_forward.up", "model.layers.{n}.mlp.Wi"),
            Key("blocks.{n}.feed_forward.down", "model.layers.{n}.mlp.Wo"),
            Key("norm", "model.final_norm"),
            Key(f"{transform}.dense", "head.dense", part="optional"),
            Key(f"{transform}.norm", "head.norm", part="optional"),
            Key("readout.score", "classifier", part="head"),
            Key("readout.masked", "decoder", part="optional"),
        ],
        tied={"decoder.weight": "model.embeddings.tok_embeddings.weight"},
    )
