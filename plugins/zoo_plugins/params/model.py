"""The `model` section as a family's config. Cerebras has one decoder class, which here is several families."""

from dataclasses import replace
from typing import Any, get_args

from zoo.api import INITIALIZERS, Activation, Count, Initializer, ModelConfig, Positive, Rate, Steps, ZooError
from zoo_plugins.models.bert import Bert
from zoo_plugins.models.gpt2 import Gpt2
from zoo_plugins.models.llama.config import Llama, Mistral, Qwen2
from zoo_plugins.params.section import REQUIRED, Section

_ACTIVATIONS = {name: name for name in get_args(Activation)} | {"swish": "silu"}
_GATES = {"swiglu": "silu", "geglu": "gelu", "reglu": "relu"}
_NORMS: dict[str, dict[str, Any]] = {
    "layernorm": {"norm_type": "layernorm"},
    "rmsnorm": {"norm_type": "rmsnorm"},
    "biasless-layernorm": {"norm_type": "layernorm", "norm_kwargs": {"bias": False}},
    "nonparametric-layernorm": {"norm_type": "layernorm", "norm_kwargs": {"elementwise_affine": False}},
}
_BERT_KEYS = ("encoder_nonlinearity", "pooler_nonlinearity", "mlm_nonlinearity", "mlm_loss_weight", "disable_nsp")
_BIASES = ("use_projection_bias_in_attention", "use_ffn_bias_in_attention", "use_ffn_bias")
_SLOTS = [prefix + "initializer" for prefix in ("embedding_", "", "output_layer_", "ffn_", "ffn_output_layer_")]
# Features that no family has, with the value that turns each off.
_OFF: dict[str, Any] = {
    **dict.fromkeys(["fixed_sparse_attention", "mup_base_hidden_size", "mup_base_filter_size"]),
    **dict.fromkeys(["scale_qk_dot_by_d", "scale_qk_dot_by_layer_idx", "norm_first_sandwich"], False),
    **dict.fromkeys(["use_ff_layer1_dropout", "mask_padding_in_positional_embed", "alibi_trainable_slopes"], False),
    **dict.fromkeys(["embeddings_scale", "output_logits_scale", "attention_logits_alpha"], 1),
    "attention_type": "scaled_dot_product",
    "use_position_embedding": True,
    "position_embedding_offset": 0,
}


def model_config(section: Section, *, bert: bool | None = None) -> ModelConfig:
    """Takes the keys of the architecture and the initializers. What no family can do goes to the section's findings.

    Legacy files do not name their model, so unless `bert` says, its keys give it away.
    """
    name = section.take("name", str, "").lower()
    if bert is None:
        bert = name.startswith("bert") if name else any(key in section for key in _BERT_KEYS)
    if name not in ("", "bert", "bert/classifier", "gpt2", "gpt3", "llama", "mistral"):
        section.refuse("name", "zoo has gpt2, gpt3, llama, mistral, bert and bert/classifier")
    if section.values.get("position_embedding_type", "learned") is None:
        section.refuse("position_embedding_type", "Every family in zoo has positions")
    section.require(**_OFF)
    section.skip("freeze_ffn_bias_in_glu", "num_relative_attention_buckets")
    settings = {
        "vocab_size": section.take("vocab_size", Count, REQUIRED),
        "hidden_size": section.take("hidden_size", Count, 768),
        "num_layers": section.take("num_hidden_layers", Count, 12),
        "num_heads": section.take("num_heads", Count, 12),
        "ffn_size": section.take("filter_size", Count, 3072),
        "max_positions": section.take("max_position_embeddings", Count, 1024),
        "init_std": section.take("initializer_range", Positive, 0.02),
        "norm_eps": section.take("layer_norm_epsilon", Positive, 1e-5),
        "attention_dropout": section.take("attention_dropout_rate", Rate, section.take("dropout_rate", Rate, 0.1)),
        **section.choose("norm_type", _NORMS, "layernorm"),
        **{slot: _initializer(section, slot) for slot in _SLOTS},
    }
    if arguments := section.take("norm_kwargs", dict):
        settings["norm_kwargs"] = settings.get("norm_kwargs", {}) | arguments
    try:
        return _bert(section, settings) if bert else _decoder(section, settings)
    except ValueError as error:
        raise ZooError(f"{section.path}: {error}.") from None


def _initializer(section: Section, slot: str) -> Initializer | None:
    """Cerebras ignores the parameters that a name does not take."""
    given = section.take(slot, str | dict)
    if given is None:
        return None
    spec = Section({"name": given} if isinstance(given, str) else given, section.name(slot), section.findings)
    name = spec.take("name", str, REQUIRED)
    wanted = {key: spec.take(key, Any) for key in INITIALIZERS.get(name.lower(), ()) if key in spec}
    spec.skip(*spec.values)
    return Section({slot: {"name": name, **wanted}}, section.path).take(slot, Initializer)


def _bert(section: Section, settings: dict[str, Any]) -> Bert:
    section.require(position_embedding_type="learned", share_embedding_weights=True, use_ffn_bias=True)
    section.require(attention_module="aiayn_attention", use_ffn_bias_in_mlm=True, extra_attention_params={})
    activation = section.choose("encoder_nonlinearity", _ACTIVATIONS, "gelu")
    if section.choose("mlm_nonlinearity", _ACTIVATIONS, activation) != activation:
        section.refuse("mlm_nonlinearity", "In zoo it is the encoder's")
    unpaired = section.take("disable_nsp", bool, False)
    if section.take("pooler_nonlinearity", str) != "tanh" and not unpaired:
        section.refuse("pooler_nonlinearity", "zoo has only tanh", activation)
    if unpaired and "num_segments" not in section:
        section.refuse("num_segments", "BERT in zoo always has a table of segments, so set it to 1", "none")
    bias = section.take(_BIASES[0], bool, True)
    if section.take(_BIASES[1], bool, True) != bias:
        section.refuse(_BIASES[1], f"In zoo's BERT it equals {_BIASES[0]}", True)
    return Bert(
        **settings,
        activation=activation,
        num_segments=section.take("num_segments", Count, 2),
        padding_id=section.take("pad_token_id", Steps, 0),
        hidden_dropout=section.take("dropout_rate", Rate, 0.1),
        classifier_dropout=section.take("task_dropout", Rate),
        attention_bias=bias,
        mlm_bias=section.take("use_output_bias_in_mlm", bool, True),
    )


def _decoder(section: Section, settings: dict[str, Any]) -> ModelConfig:
    section.require(norm_first=True, embedding_layer_norm=False, use_bias_in_output=False)
    settings["tied"] = section.take("share_embedding_weights", bool, True)
    if not settings["tied"]:
        settings["head_initializer"] = Initializer(name="normal", std=settings["init_std"])
    grouped = section.choose(
        "attention_module", {"aiayn_attention": False, "multiquery_attention": True}, "aiayn_attention"
    )
    extra = section.child("extra_attention_params")
    groups = extra.take("num_kv_groups", Count, 1)
    kv_heads = groups if grouped and groups != settings["num_heads"] else None
    dropout = section.take("dropout_rate", Rate, 0.1)
    dropouts = {
        "dropout_rate": dropout,
        "embedding_dropout_rate": section.take("embedding_dropout_rate", Rate, dropout),
    }
    biases = [section.take(key, bool, True) for key in _BIASES]

    if section.choose("position_embedding_type", {"learned": False, "rotary": True}, "learned"):
        for key, rate in dropouts.items():
            if rate:
                section.refuse(key, "With rotary positions zoo has dropout only in attention", rate)
        return _llama(section, settings | {"num_kv_heads": kv_heads}, biases)
    if kv_heads:
        section.refuse("attention_module", "zoo groups keys and values only with rotary positions")
    section.skip("rotary_dim", "rope_theta")
    section.require(pos_scaling_factor=1, pos_scaling_type="linear", attention_sliding_window_length=None)
    model = Gpt2(
        **settings,
        activation=section.choose("nonlinearity", _ACTIVATIONS, "gelu"),
        hidden_dropout=dropout,
        embedding_dropout=dropouts["embedding_dropout_rate"],
        qkv_bias=biases[0],
        attention_out_bias=biases[1],
        mlp_bias=biases[2],
    )
    return _with_joined_fans(section, _with_output_initializer(model) if model.ffn_initializer else model)


def _llama(section: Section, settings: dict[str, Any], biases: list[bool]) -> ModelConfig:
    head_size = settings["hidden_size"] // settings["num_heads"]
    if section.take("rotary_dim", Count) != head_size:
        section.refuse("rotary_dim", f"zoo rotates all {head_size} values of a head", head_size // 4)
    settings["activation"] = section.choose("nonlinearity", _GATES, "gelu")
    settings["rope_theta"] = section.take("rope_theta", Positive, 10000.0)
    kind = section.choose("pos_scaling_type", {name: name for name in ("linear", "llama3", "yarn")}, "linear")
    factor = section.take("pos_scaling_factor", Positive, 1.0)
    arguments = section.take("pos_scaling_extra_args", dict[str, int | float], {})
    settings["rope_scaling"] = None if factor == 1 else {"rope_type": kind, "factor": factor, **arguments}

    model: ModelConfig
    if window := section.take("attention_sliding_window_length", Count):
        if any(biases):
            section.refuse("attention_sliding_window_length", "zoo has it only without biases")
        model = Mistral(**settings, sliding_window=window)
    elif biases == [True, False, False]:
        model = Qwen2(**settings)
    else:
        if biases[0] != biases[1]:
            section.refuse(_BIASES[1], f"With these other biases it has to equal {_BIASES[0]}", True)
        model = Llama(**settings, attention_bias=biases[0], mlp_bias=biases[2])
    return _with_output_initializer(model)


def _with_output_initializer(model: ModelConfig) -> ModelConfig:
    """Unless the file says otherwise, a decoder's output layers start smaller the deeper it is."""
    if model.initializer or model.output_layer_initializer:
        return model
    std = model.init_std / (2 * model.num_layers) ** 0.5
    return replace(model, output_layer_initializer=Initializer(name="truncated_normal", std=std))


def _with_joined_fans(section: Section, model: ModelConfig) -> ModelConfig:
    """GPT-2 stores queries, keys and values as one matrix, whose fan-out is three times that of Cerebras's."""
    inner = model.initializer
    if not isinstance(inner, Initializer):
        return model
    if inner.name == "eye":
        section.refuse("initializer", "GPT-2 in zoo has one matrix for queries, keys and values")
    scaling = inner.as_variance_scaling()
    if scaling is None or scaling.mode == "fan_in":
        return model
    ffn = model.ffn_initializer or inner
    return replace(
        model,
        initializer=replace(scaling, scale=(scaling.scale or 1) * (3 if scaling.mode == "fan_out" else 2)),
        output_layer_initializer=model.output_layer_initializer or inner,
        ffn_initializer=ffn,
        ffn_output_layer_initializer=model.ffn_output_layer_initializer or model.output_layer_initializer or ffn,
    )
