"""GPT-NeoX (Black et al. 2022): the layers, and their names in a checkpoint."""

from torch import Tensor, nn

import zoo.nn as znn
from zoo.api import Output, ZooError
from zoo.checkpoint import Key, KeyTable

from . import NeoX


class Embeddings(znn.Stage):
    def __init__(self, config: NeoX) -> None:
        super().__init__()
        self.words = znn.Embedding(config.vocab_size, config.hidden_size, std=config.init_std)
        self.dropout = znn.Dropout(config.hidden_dropout)

    def forward(self, ids: Tensor, batch: znn.Packed) -> Tensor:
        return self.dropout(self.words(ids))


class ParallelBlock(znn.PreNormBlock):
    def forward(self, x: Tensor, batch: znn.Packed) -> Tensor:
        attended, x = self.attention(self.attention_norm(x), batch), batch.narrow(x)
        return x + self.dropped(attended, 0) + self.dropped(self.feed_forward(self.feed_forward_norm(x)), 1)


def build(config: NeoX, output: Output) -> znn.Model:
    size, heads, std, dropout = config.hidden_size, config.num_heads, config.init_std, config.attention_dropout
    rotary = znn.Rotary(znn.Rotary.frequencies(int(size // heads * config.rotary_share), config.rope_theta))
    blocks = [
        (ParallelBlock if config.parallel else znn.PreNormBlock)(
            znn.Attention(size, heads, causal=True, dropout=dropout, std=std, out_std=std, rotary=rotary),
            znn.FeedForward(size, config.ffn_size, config.activation, std=std, out_std=std),
            norms=(znn.LayerNorm(size, config.norm_eps), znn.LayerNorm(size, config.norm_eps)),
            dropouts=(config.hidden_dropout, config.hidden_dropout),
        )
        for _ in range(config.num_layers)
    ]
    embeddings = Embeddings(config)
    readout: nn.Module = nn.Identity()
    if output.bias:
        raise ZooError("A GPT-NeoX checkpoint has no place for a score bias. Set head.bias=false.")
    if output.kind == "next_token":
        readout = znn.VocabularyReadout(embeddings.words.weight, std=std, tied=False)
    elif output.kind == "sequence":
        readout = znn.chain(score=znn.Linear(size, output.size, std=std, bias=False))
    return znn.Model(embeddings, blocks, readout, znn.LayerNorm(size, config.norm_eps))


def key_table(config: NeoX) -> KeyTable:
    layer = "gpt_neox.layers.{n}"
    return KeyTable(
        prefix="gpt_neox.",
        keys=[
            Key("embeddings.words", "gpt_neox.embed_in"),
            Key("blocks.{n}.attention_norm", f"{layer}.input_layernorm"),
            Key("blocks.{n}.attention.qkv", f"{layer}.attention.query_key_value", by_head=config.num_heads),
            Key("blocks.{n}.attention.out", f"{layer}.attention.dense"),
            Key("blocks.{n}.feed_forward_norm", f"{layer}.post_attention_layernorm"),
            Key("blocks.{n}.feed_forward.up", f"{layer}.mlp.dense_h_to_4h"),
            Key("blocks.{n}.feed_forward.down", f"{layer}.mlp.dense_4h_to_h"),
            Key("norm", "gpt_neox.final_layer_norm"),
            Key("readout", "embed_out", part="optional"),
            Key("readout.score", "score", part="head"),
        ],
        buffers=[".attention.bias", ".attention.masked_bias", "rotary_emb.inv_freq"],
        aliases={"lm_head.weight": "embed_out.weight"},
    )
