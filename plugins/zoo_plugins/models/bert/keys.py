"""BERT's tensors as transformers names them."""

from zoo.api import Output
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.models.bert import Bert

BUFFERS = ["embeddings.position_ids", "embeddings.token_type_ids"]
ALIASES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}
_PROJECTIONS = {"q": "self.query", "k": "self.key", "v": "self.value", "out": "output.dense"}


def encoder_keys(prefix: str) -> list[Key]:
    layer = f"{prefix}.encoder.layer.{{n}}"
    return [
        Key("embeddings.words", f"{prefix}.embeddings.word_embeddings"),
        Key("embeddings.positions", f"{prefix}.embeddings.position_embeddings"),
        Key("embeddings.segments", f"{prefix}.embeddings.token_type_embeddings"),
        Key("embeddings.norm", f"{prefix}.embeddings.LayerNorm"),
        Key("blocks.{n}.attention.qkv", tuple(f"{layer}.attention.{_PROJECTIONS[part]}" for part in "qkv")),
        *(Key(f"blocks.{{n}}.attention.{part}", f"{layer}.attention.{name}") for part, name in _PROJECTIONS.items()),
        Key("blocks.{n}.attention_norm", f"{layer}.attention.output.LayerNorm"),
        Key("blocks.{n}.feed_forward.up", f"{layer}.intermediate.dense"),
        Key("blocks.{n}.feed_forward.down", f"{layer}.output.dense"),
        Key("blocks.{n}.feed_forward_norm", f"{layer}.output.LayerNorm"),
    ]


def key_table(config: Bert, output: Output) -> KeyTable:
    zeros: dict[str, tuple[int, ...]] = {}
    if not config.attention_bias:
        layers = [f"bert.encoder.layer.{n}.attention" for n in range(config.num_layers)]
        zeros |= {f"{layer}.{name}.bias": (config.hidden_size,) for layer in layers for name in _PROJECTIONS.values()}
    if not config.mlm_bias and output.kind in ("masked", "pretraining"):
        zeros["cls.predictions.bias"] = (config.vocab_size,)
    return KeyTable(
        prefix="bert.",
        keys=[
            *encoder_keys("bert"),
            Key("readout.pooler", "bert.pooler.dense", part="optional"),
            Key("readout.score", "classifier", part="head"),
            Key("readout.span", "qa_outputs", part="optional"),
            Key("readout.masked", "cls.predictions", part="optional"),
            Key("readout.masked.transform.dense", "cls.predictions.transform.dense", part="optional"),
            Key("readout.masked.transform.norm", "cls.predictions.transform.LayerNorm", part="optional"),
            Key("readout.next_sentence.pooler", "bert.pooler.dense", part="optional"),
            Key("readout.next_sentence.score", "cls.seq_relationship", part="optional"),
        ],
        buffers=BUFFERS,
        aliases=ALIASES,
        tied={
            "cls.predictions.decoder.weight": "bert.embeddings.word_embeddings.weight",
            "cls.predictions.decoder.bias": "cls.predictions.bias",
        },
        zeros=zeros,
    )
