"""DistilBERT: the config and the catalogue."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import Activation, Count, ModelConfig, Output, Rate, Register, Steps, architectures, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


@record
class DistilBert(ModelConfig):
    model_type = "distilbert"
    causal = False
    usual_norm = "layernorm"
    architectures = architectures("DistilBert", "masked")
    stored_as = {
        "vocab_size": "vocab_size",
        "hidden_size": "dim",
        "num_layers": "n_layers",
        "num_heads": "n_heads",
        "ffn_size": "hidden_dim",
        "max_positions": "max_position_embeddings",
        "padding_id": "pad_token_id",
        "activation": "activation",
        "init_std": "initializer_range",
        "hidden_dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
        "span_dropout": "qa_dropout",
    }
    # `sinusoidal_pos_embds` is not here: it only says how the stored position table was first filled.
    fixed = {"tie_word_embeddings": True}

    vocab_size: Count = 30522
    hidden_size: Count = 768
    num_layers: Count = 6
    num_heads: Count = 12
    ffn_size: Count = 3072
    max_positions: Count = 512
    padding_id: Steps | None = 0
    activation: Activation = "gelu"
    # On the embeddings and on the feed-forward layer's output.
    hidden_dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    # Before the classifier's scores.
    classifier_dropout: Rate = 0.2
    # Before the scores of `head=qa`.
    span_dropout: Rate = 0.1

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.distilbert.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.distilbert.keys import key_table

        return key_table(self, output)


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    tiny = DistilBert(vocab_size=512, hidden_size=64, num_layers=2, num_heads=4, ffn_size=256, max_positions=128)
    register("distilbert-tiny", tiny, "DistilBERT with 2 layers and no weights, for trying things out")
    for case, vocabulary in (("uncased", 30522), ("cased", 28996)):
        name = f"distilbert-base-{case}"
        register(
            name, DistilBert(pretrained=f"distilbert/{name}", vocab_size=vocabulary), f"DistilBERT, English, {case}"
        )
