"""The families' tensors as the Cerebras Model Zoo names them, from its release 2.1 on."""

from zoo.api import ModelConfig
from zoo.checkpoint import Key, KeyTable
from zoo_plugins.formats.families import decoder_inputs
from zoo_plugins.models.llama.config import Decoder

_DENSE = "ffn.0.linear_layer"
_ALIASES = {"position_embeddings.weight": "position_embeddings.embed.weight"}


def key_table(model: ModelConfig, kind: str) -> KeyTable:
    return _decoder(model) if model.causal else _bert(kind)


def _common(prefix: str, stack: str, second_norm: str, model: ModelConfig | None = None) -> list[Key]:
    layer = f"{prefix}{stack}.layers.{{n}}"
    qkv, up = tuple(f"{layer}.self_attn.proj_{part}_dense_layer" for part in "qkv"), f"{layer}.ffn.{_DENSE}"
    if isinstance(model, Decoder):
        inputs = decoder_inputs(model, qkv, (f"{up}_for_glu", up), paired=True)
    else:
        inputs = [Key("blocks.{n}.attention.qkv", qkv), Key("blocks.{n}.feed_forward.up", up)]
    return [
        *inputs,
        Key("embeddings.words", f"{prefix}embedding_layer.word_embeddings"),
        Key("embeddings.positions", f"{prefix}embedding_layer.position_embeddings.embed"),
        Key("blocks.{n}.attention_norm", f"{layer}.norm1"),
        Key("blocks.{n}.attention.out", f"{layer}.self_attn.proj_output_dense_layer"),
        Key("blocks.{n}.feed_forward_norm", f"{layer}.{second_norm}"),
        Key("blocks.{n}.feed_forward.down", f"{layer}.ffn.ffn.1.linear_layer"),
    ]


def _decoder(model: ModelConfig) -> KeyTable:
    tied = {f"ln_f.{leaf}": f"transformer_decoder.norm.{leaf}" for leaf in ("weight", "bias")}
    if getattr(model, "tied", False):
        tied["lm_head.weight"] = "embedding_layer.word_embeddings.weight"
    ends = [Key("norm", "transformer_decoder.norm"), Key("readout", "lm_head")]
    return KeyTable("", [*_common("", "transformer_decoder", "norm3", model), *ends], aliases=_ALIASES, tied=tied)


def _bert(kind: str) -> KeyTable:
    pretrains = kind in ("masked", "pretraining")
    prefix, projection = "bert_encoder." if pretrains else "bert.", f"bert_mlm_head.classifier.{_DENSE}"
    pooler = f"{prefix}pooler.pooler.{_DENSE}"
    return KeyTable(
        prefix="",
        keys=[
            *_common(prefix, "transformer_encoder", "norm2"),
            Key("embeddings.segments", f"{prefix}embedding_layer.segment_embeddings"),
            Key("embeddings.norm", f"{prefix}embed_ln_f"),
            Key("readout.pooler", pooler),
            Key("readout.score", "classifier"),
            Key("readout.span", "classifier"),
            Key("readout.masked", projection),
            Key("readout.masked.transform.dense", f"bert_mlm_head.mlm_transform.ffn.{_DENSE}"),
            Key("readout.masked.transform.norm", "bert_mlm_head.mlm_transform.ln"),
            Key("readout.next_sentence.pooler", pooler),
            Key("readout.next_sentence.score", f"bert_cls_head.classifier.{_DENSE}"),
        ],
        aliases=_ALIASES,
        tied={f"{projection}.weight": f"{prefix}embedding_layer.word_embeddings.weight"} if pretrains else {},
    )
