"""GPT-2: the config and the catalogue."""

from __future__ import annotations

from typing import TYPE_CHECKING

from zoo.api import Activation, Count, ModelConfig, Output, Positive, Rate, Register, architectures, hookimpl, record

if TYPE_CHECKING:
    from zoo.checkpoint import KeyTable
    from zoo.nn import Model


# Size, layers, hidden size, heads.
_CEREBRAS_SIZES = [("111M", 10, 768, 12), ("256M", 14, 1088, 17), ("590M", 18, 1536, 12), ("1.3B", 24, 2048, 16)]
_CEREBRAS_SIZES += [("2.7B", 32, 2560, 32), ("6.7B", 32, 4096, 32), ("13B", 40, 5120, 40)]
# The paper's 24 heads for xl and hidden size of 5140 for 13b do not divide evenly, so these have 16 and 5120.
_GPT3_SIZES = [("small", 12, 768, 12), ("medium", 24, 1024, 16), ("large", 24, 1536, 16), ("xl", 24, 2048, 16)]
_GPT3_SIZES += [("2.7b", 32, 2560, 32), ("6.7b", 32, 4096, 32), ("13b", 40, 5120, 40), ("175b", 96, 12288, 96)]


@record
class Gpt2(ModelConfig):
    model_type = "gpt2"
    causal = True
    usual_norm = "layernorm"
    architectures = architectures("GPT2") | {"next_token": "GPT2LMHeadModel"}
    stored_as = {
        "vocab_size": "vocab_size",
        "hidden_size": "n_embd",
        "num_layers": "n_layer",
        "num_heads": "n_head",
        "ffn_size": "n_inner",
        "max_positions": "n_positions",
        "tied": "tie_word_embeddings",
        "activation": "activation_function",
        "norm_eps": "layer_norm_epsilon",
        "init_std": "initializer_range",
        "embedding_dropout": "embd_pdrop",
        "hidden_dropout": "resid_pdrop",
        "attention_dropout": "attn_pdrop",
        "token_dropout": "classifier_dropout",
        **{key: key for key in ("qkv_bias", "attention_out_bias", "mlp_bias")},
    }
    fixed = {"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False, "reorder_and_upcast_attn": False}

    vocab_size: Count = 50257
    hidden_size: Count = 768
    num_layers: Count = 12
    num_heads: Count = 12
    # The width of the feed-forward layer. None means four times `hidden_size`.
    ffn_size: Count | None = None
    max_positions: Count = 1024
    # Whether the output layer is the word table.
    tied: bool = True
    activation: Activation = "gelu_new"
    norm_eps: Positive = 1e-5
    # On the embeddings.
    embedding_dropout: Rate = 0.1
    hidden_dropout: Rate = 0.1
    attention_dropout: Rate = 0.1
    # Before the scores of `head=tag`.
    token_dropout: Rate = 0.1
    # Whether queries, keys and values have a bias.
    qkv_bias: bool = True
    # Whether attention's output has a bias.
    attention_out_bias: bool = True
    # Whether the feed-forward layer has biases.
    mlp_bias: bool = True

    @property
    def inner_size(self) -> int:
        return self.ffn_size or 4 * self.hidden_size

    def assemble(self, output: Output) -> Model:
        from zoo_plugins.models.gpt2.model import build

        return build(self, output)

    def keys(self, output: Output) -> KeyTable:
        from zoo_plugins.models.gpt2.keys import key_table

        return key_table(self, output)


@hookimpl
def zoo_models(register: Register[ModelConfig]) -> None:
    tiny = Gpt2(vocab_size=512, hidden_size=64, num_layers=2, num_heads=4, max_positions=128)
    register("gpt2-tiny", tiny, "GPT-2 with 2 layers and no weights, for trying things out")
    for owner, name, layers, hidden, size in (
        ("distilbert", "distilgpt2", 6, 768, "82M"),
        ("openai-community", "gpt2", 12, 768, "124M"),
        ("openai-community", "gpt2-medium", 24, 1024, "355M"),
        ("openai-community", "gpt2-large", 36, 1280, "774M"),
        ("openai-community", "gpt2-xl", 48, 1600, "1.6B"),
    ):
        model = Gpt2(pretrained=f"{owner}/{name}", hidden_size=hidden, num_layers=layers, num_heads=hidden // 64)
        register(name, model, f"GPT-2 with {layers} layers and {size} parameters, English")

    for size, layers, hidden, heads in _CEREBRAS_SIZES:
        model = Gpt2(
            pretrained=f"cerebras/Cerebras-GPT-{size}",
            hidden_size=hidden,
            num_layers=layers,
            num_heads=heads,
            ffn_size=4 * hidden,
            max_positions=2048,
            activation="gelu",
            embedding_dropout=0,
            hidden_dropout=0,
            attention_dropout=0,
        )
        register(
            f"cerebras-gpt-{size.lower()}", model, f"Cerebras-GPT with {layers} layers and {size} parameters, English"
        )
    for size, layers, hidden, heads in _GPT3_SIZES:
        model = Gpt2(hidden_size=hidden, num_layers=layers, num_heads=heads, max_positions=2048)
        register(f"gpt3-{size}", model, f"A GPT-3 size with {layers} layers, dense attention and no weights")
