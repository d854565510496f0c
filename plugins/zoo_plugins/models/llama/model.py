"""Llama (Touvron et al. 2023): a pre-norm decoder with RMS norms, rotary positions and a gated feed-forward layer."""

from functools import partial

import torch
from torch import Tensor, nn

from zoo.api import Output, ZooError
from zoo.nn import (
    Attention,
    Dropout,
    Embedding,
    FeedForward,
    Linear,
    Model,
    Packed,
    PreNormBlock,
    RMSNorm,
    Rotary,
    Stage,
    VocabularyReadout,
    chain,
)
from zoo_plugins.models.llama.config import Decoder
from zoo_plugins.models.llama.scaling import scaled


class Embeddings(Stage):
    def __init__(self, config: Decoder) -> None:
        super().__init__()
        self.words = Embedding(config.vocab_size, config.hidden_size, std=config.init_std, padding_id=config.padding_id)

    def forward(self, ids: Tensor, batch: Packed) -> Tensor:
        return self.words(ids)


def blocks(config: Decoder) -> list[Stage]:
    size, std, norm = config.hidden_size, config.init_std, partial(RMSNorm, eps=config.norm_eps)
    head_size = config.head_size or size // config.num_heads
    qkv_bias, out_bias, mlp_bias = config.biases
    with torch.device("cpu"):
        rotary = Rotary(
            *scaled(Rotary.frequencies(head_size, config.rope_theta), config.rope_theta, config.rope_scaling)
        )

    def block(window: int | None) -> Stage:
        return PreNormBlock(
            Attention(
                size,
                config.num_heads,
                causal=True,
                dropout=config.attention_dropout,
                std=std,
                out_std=std,
                kv_heads=config.kv_heads,
                head_size=head_size,
                bias=qkv_bias,
                out_bias=out_bias,
                rotary=rotary,
                reach=None if window is None else window - 1,
                head_norm=norm if config.head_norms else None,
            ),
            FeedForward(size, config.ffn_size, config.activation, std=std, out_std=std, bias=mlp_bias, gated=True),
            norms=(norm(size), norm(size)),
        )

    return [block(config.window(layer)) for layer in range(config.num_layers)]


def readout(config: Decoder, output: Output, words: Embedding) -> nn.Module:
    size, std = config.hidden_size, config.init_std
    match output.kind:
        case "next_token":
            return VocabularyReadout(words.weight, std=std, tied=config.tied)
        case "sequence":
            if output.bias:
                raise ZooError(f"A {config.model_type} checkpoint has no place for a score bias. Set head.bias=false.")
            return chain(score=Linear(size, output.size, std=std, bias=False))
        case "token":
            return chain(dropout=Dropout(config.token_dropout), score=Linear(size, output.size, std=std))
        case "span":
            return chain(span=Linear(size, 2, std=std))
    return nn.Identity()


def build(config: Decoder, output: Output) -> Model:
    embeddings, norm = Embeddings(config), RMSNorm(config.hidden_size, config.norm_eps)
    return Model(embeddings, blocks(config), readout(config, output, embeddings.words), norm)
