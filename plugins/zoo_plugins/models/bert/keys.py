"""BERT's tensors as transformers names them."""

from zoo.checkpoint import Key, KeyTable

_LAYER = "bert.encoder.layer.{n}"

KEYS = KeyTable(
    prefix="bert.",
    keys=[
        Key("embeddings.words", "bert.embeddings.word_embeddings"),
        Key("embeddings.positions", "bert.embeddings.position_embeddings"),
        Key("embeddings.segments", "bert.embeddings.token_type_embeddings"),
        Key("embeddings.norm", "bert.embeddings.LayerNorm"),
        Key("blocks.{n}.attention.qkv", tuple(f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value"))),
        Key("blocks.{n}.attention.out", f"{_LAYER}.attention.output.dense"),
        Key("blocks.{n}.attention_norm", f"{_LAYER}.attention.output.LayerNorm"),
        Key("blocks.{n}.feed_forward.up", f"{_LAYER}.intermediate.dense"),
        Key("blocks.{n}.feed_forward.down", f"{_LAYER}.output.dense"),
        Key("blocks.{n}.feed_forward_norm", f"{_LAYER}.output.LayerNorm"),
        Key("readout.pooler", "bert.pooler.dense", part="optional"),
        Key("readout.score", "classifier", part="head"),
    ],
    heads=[
        "classifier",
        "qa_outputs",
        "cls.predictions",
        "cls.predictions.decoder",
        "cls.predictions.transform.dense",
        "cls.predictions.transform.LayerNorm",
        "cls.seq_relationship",
    ],
    buffers=["embeddings.position_ids", "embeddings.token_type_ids"],
    aliases={"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"},
)
