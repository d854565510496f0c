"""Llama's tensors as transformers names them."""

from zoo.api import Output
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.models.llama.config import Decoder


def key_table(config: Decoder, output: Output) -> KeyTable:
    prefix = config.span_prefix if output.kind == "span" else "model"
    layer, shares = f"{prefix}.layers.{{n}}", (config.num_heads, config.kv_heads, config.kv_heads)
    return KeyTable(
        prefix=f"{prefix}.",
        other_prefix="transformer." if prefix == "model" else "model.",
        keys=[
            Key("embeddings.words", f"{prefix}.embed_tokens"),
            Key("blocks.{n}.attention_norm", f"{layer}.input_layernorm"),
            Key("blocks.{n}.attention.qkv", tuple(f"{layer}.self_attn.{part}_proj" for part in "qkv"), shares=shares),
            Key("blocks.{n}.attention.q_norm", f"{layer}.self_attn.q_norm"),
            Key("blocks.{n}.attention.k_norm", f"{layer}.self_attn.k_norm"),
            Key("blocks.{n}.attention.out", f"{layer}.self_attn.o_proj"),
            Key("blocks.{n}.feed_forward_norm", f"{layer}.post_attention_layernorm"),
            Key("blocks.{n}.feed_forward.up", (f"{layer}.mlp.gate_proj", f"{layer}.mlp.up_proj")),
            Key("blocks.{n}.feed_forward.down", f"{layer}.mlp.down_proj"),
            Key("norm", f"{prefix}.norm"),
            Key("readout", "lm_head", part="optional"),
            Key("readout.score", "score", part="head"),
            Key("readout.span", "qa_outputs", part="optional"),
        ],
        buffers=["rotary_emb.inv_freq"],
        tied={"lm_head.weight": f"{prefix}.embed_tokens.weight"} if config.tied else {},
    )
