"""GPT-2's tensors as transformers names them. Its blocks store their matrices as [in, out]."""

from zoo.checkpoint import FoldedBias, Key, KeyTable


def key_table(tied: bool) -> KeyTable:
    return KeyTable(
        prefix="transformer.",
        keys=[
            Key("embeddings.words", "transformer.wte"),
            Key("embeddings.positions", "transformer.wpe"),
            Key("blocks.{n}.attention_norm", "transformer.h.{n}.ln_1"),
            Key("blocks.{n}.attention.qkv", "transformer.h.{n}.attn.c_attn", transposed=True),
            Key("blocks.{n}.attention.out", "transformer.h.{n}.attn.c_proj", transposed=True),
            Key("blocks.{n}.feed_forward_norm", "transformer.h.{n}.ln_2"),
            Key("blocks.{n}.feed_forward.up", "transformer.h.{n}.mlp.c_fc", transposed=True),
            Key("blocks.{n}.feed_forward.down", "transformer.h.{n}.mlp.c_proj", transposed=True),
            Key("readout.norm", "transformer.ln_f"),
            Key("readout.projection", "lm_head", part="head"),
            Key("readout.score", "score", part="head"),
        ],
        heads=["lm_head", "score", "classifier", "qa_outputs", "multiple_choice_head.summary"],
        buffers=[".attn.bias", ".attn.masked_bias"],
        tied={"lm_head.weight": "transformer.wte.weight"} if tied else {},
        folds=[FoldedBias("readout.score", "readout.norm")],
    )
