"""BERT's tensors as PopART names them. All its matrices are [in, out]."""

from zoo.checkpoint import Key, KeyTable
from zoo_plugins.formats.popart import Popart

_NORM, _SHORT, _DENSE, _ATTENTION = ("Gamma", "Beta"), ("W", "B"), ("/Dense/Weight", "/Dense/Bias"), ("", "_Bias")
# Module -> its DEFAULT name, and its PHASED name under BertModel/.
_LINEARS = {
    "blocks.{n}.feed_forward.up": ("Layer{n}/FF/1/", "Encoder/Layer{n}/FF/1"),
    "blocks.{n}.feed_forward.down": ("Layer{n}/FF/2/", "Encoder/Layer{n}/FF/2"),
    "readout.masked.transform.dense": ("CLS/LMPrediction", "MLM/LMPrediction"),
    "readout.next_sentence.pooler": ("NSP/Pool", "NSP/Pool"),
    "readout.next_sentence.score": ("NSP/Nsp", "NSP/Classifier"),
    "readout.span": ("Squad/Squad", "Squad"),
}
_NORMS = {
    "embeddings.norm": ("Embedding/", "Encoder/Embeddings/Norm/"),
    "blocks.{n}.attention_norm": ("Layer{n}/Attention/", "Encoder/Layer{n}/Attention/Norm/"),
    "blocks.{n}.feed_forward_norm": ("Layer{n}/FF/", "Encoder/Layer{n}/FF/Norm/"),
    "readout.masked.transform.norm": ("CLS/", "MLM/LMPrediction/Norm/"),
}


def table_name(layout: Popart, which: str) -> str:
    """Of the table of Token, Position or Segment."""
    default = {"Token": "Embedding", "Position": "Positional"}.get(which, which)
    return f"BertModel/Encoder/Embeddings/{which}" if layout.names == "phased" else f"Embedding/{default}_Dict"


def key_table(layout: Popart, *, transposed_words: bool) -> KeyTable:
    phased, slices = layout.names == "phased", range(layout.vocab_steps if layout.vocab_steps > 1 else 0)

    def name(default: str, other: str) -> str:
        other = other.replace("MLM/LM", "MLMSerialised/Slice/LM") if slices else other
        return f"BertModel/{other}" if phased else default

    attention, table = name("Layer{n}/Attention/", "Encoder/Layer{n}/Attention/"), ("/weight" * phased, "")
    words, qkv = table_name(layout, "Token"), ("Q", "K", "V") if layout.split_qkv else ("QKV",)
    projection = [f"BertModel/MLMSerialised/Split{j}/Projection" for j in slices if phased]
    dense = _DENSE if phased else _SHORT
    keys = [
        Key("embeddings.words", tuple(f"{words}/split{j}" for j in slices) or words, transposed_words, leaves=table),
        Key("embeddings.positions", table_name(layout, "Position"), leaves=table),
        Key("embeddings.segments", table_name(layout, "Segment"), leaves=table),
        Key("blocks.{n}.attention.qkv", tuple(attention + part for part in qkv), transposed=True, leaves=_ATTENTION),
        Key("blocks.{n}.attention.out", f"{attention}Out", transposed=True, leaves=_ATTENTION),
        Key("readout.masked", tuple(projection) or name("MLM/Projection", "MLM/Projection"), leaves=dense),
        *(Key(module, name(*names), transposed=True, leaves=dense) for module, names in _LINEARS.items()),
        *(Key(module, name(*names), leaves=_NORM) for module, names in _NORMS.items()),
    ]
    return KeyTable("", keys)
