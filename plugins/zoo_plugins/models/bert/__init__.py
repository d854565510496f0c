"""BERT: the config and the catalogue."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import (
    Activation,
    Count,
    ModelConfig,
    Output,
    Positive,
    Rate,
    Register,
    Steps,
    architectures,
    hookimpl,
    record,
)

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


@record
class Encoder(ModelConfig):
    """What BERT shares with RoBERTa."""

    causal = False
    usual_norm = "layernorm"
    stored_as = {
        "vocab_size": "vocab_size",
        "hidden_size": "hidden_size",
        "num_layers": "num_hidden_layers",
        "num_heads": "num_attention_heads",
        "ffn_size": "intermediate_size",
        "max_positions": "max_position_embeddings",
        "num_segments": "type_vocab_size",
        "padding_id": "pad_token_id",
        "activation": "hidden_act",
        "norm_eps": "layer_norm_eps",
        "init_std": "initializer_range",
        "hidden_dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "classifier_dropout": "classifier_dropout",
    }
    fixed = {"position_embedding_type": "absolute", "is_decoder": False, "tie_word_embeddings": True}

    vocab_size: Count = 30522
    hidden_size: Count = 768
    num_layers: Count = 12
    num_heads: Count = 12
    # The width of the feed-forward layer.
    ffn_size: Count = 3072
    max_positions: Count = 512
    # Rows of the table of token types.
    num_segments: Count = 2
    # The padding token, whose row in the word table the lookup does not train.
    padding_id: Steps | None = 0
    # In the feed-forward layer.
    activation: Activation = "gelu"
    # Added to the variance in each norm.
    norm_eps: Positive = 1e-12
    # On what each layer adds to the residual stream, and in BERT and RoBERTa on the embeddings.
    hidden_dropout: Rate = 0.1
    # On the attention's probabilities.
    attention_dropout: Rate = 0.1
    # Before a sequence's or a token's scores. None means `hidden_dropout`.
    classifier_dropout: Rate | None = None

    @property
    def score_dropout(self) -> float:
        return self.hidden_dropout if self.classifier_dropout is None else self.classifier_dropout


@record
class Bert(Encoder):
    """The last five fields are the options of Graphcore's PopART BERT."""

    model_type = "bert"
    architectures = architectures("Bert", "masked", "next_sentence", "pretraining")
    stored_as = {**Encoder.stored_as, **{key: key for key in ("attention_bias", "mlm_bias", "mlm_transform")}}

    # Whether the attention's projections have biases.
    attention_bias: bool = True
    # Whether the masked-token projection has a bias.
    mlm_bias: bool = True
    # Whether a dense layer and a norm come before that projection.
    mlm_transform: bool = True
    # Three layers in memory for queries, keys and values. It changes neither results nor checkpoints.
    split_qkv: bool = False
    # False stops the gradient at the word lookup. The table still learns through the masked-token projection.
    update_embedding_dict: bool = True

    def is_variant(self, output: Output) -> bool:
        return super().is_variant(output) or (not self.mlm_transform and output.kind in ("masked", "pretraining"))

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.bert.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.bert.keys import key_table

        return key_table(self, output)


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    tiny = Bert(vocab_size=512, hidden_size=64, num_layers=2, num_heads=4, ffn_size=256, max_positions=128)
    register("bert-tiny", tiny, "BERT with 2 layers and no weights, for trying things out")
    for size, layers, hidden, heads in (("base", 12, 768, 12), ("large", 24, 1024, 16)):
        for case, vocabulary in (("uncased", 30522), ("cased", 28996)):
            model = Bert(
                pretrained=f"google-bert/bert-{size}-{case}",
                vocab_size=vocabulary,
                hidden_size=hidden,
                num_layers=layers,
                num_heads=heads,
                ffn_size=4 * hidden,
            )
            register(f"bert-{size}-{case}", model, f"BERT with {layers} layers, English, {case}")
    multilingual = Bert(pretrained="google-bert/bert-base-multilingual-cased", vocab_size=119547)
    register("bert-base-multilingual-cased", multilingual, "BERT with 12 layers, 104 languages, cased")
