"""GPT-2's tensors as transformers names them. Its blocks store their matrices as [in, out]."""

from zoo.api import Output
from zoo.checkpoint import FoldedBias, Key, KeyTable
from zoo_plugins.models.gpt2 import Gpt2


def key_table(config: Gpt2, output: Output) -> KeyTable:
    size = config.hidden_size
    biases = {
        "attn.c_attn": (config.qkv_bias, 3 * size),
        "attn.c_proj": (config.attention_out_bias, size),
        "mlp.c_fc": (config.mlp_bias, config.inner_size),
        "mlp.c_proj": (config.mlp_bias, size),
    }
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
            Key("norm", "transformer.ln_f"),
            Key("readout", "lm_head", part="optional"),
            Key("readout.score", "score", part="head"),
            Key("readout.token", "classifier", part="head"),
            Key("readout.span", "qa_outputs", part="optional"),
        ],
        other_heads=["multiple_choice_head.summary"],
        buffers=[".attn.bias", ".attn.masked_bias"],
        tied={"lm_head.weight": "transformer.wte.weight"} if config.tied else {},
        # A variant's final norm may have no bias to fold into.
        folds=[] if config.is_variant(output) else [FoldedBias("readout.score", "norm")],
        zeros={
            f"transformer.h.{n}.{layer}.bias": (rows,)
            for n in range(config.num_layers)
            for layer, (present, rows) in biases.items()
            if not present
        },
    )
