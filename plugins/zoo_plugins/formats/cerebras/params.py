"""The `model` section of a params file, in both directions."""

from collections.abc import Mapping
from typing import Any

from zoo.api import ModelConfig
from zoo.checkpoint import Architecture
from zoo_plugins.formats.families import biases_of, essentials
from zoo_plugins.models.bert import Bert
from zoo_plugins.models.gpt2 import Gpt2
from zoo_plugins.models.llama.config import Decoder
from zoo_plugins.params.model import model_config
from zoo_plugins.params.section import Section

# Keys that say how the weights were trained or what their head is, and not what the backbone computes.
_TRAINING = {"name", "mixed_precision", "fp16_type", "use_bfloat16", "precision_opt_level", "boundary_casting"}
_TRAINING |= {"attention_kernel", "attention_softmax_fp32", "loss_scaling", "loss_weight", "mlm_loss_weight"}
_TRAINING |= {"label_smoothing", "compute_eval_metrics", "compression", "selective_grad", "include_padding_in_loss"}
_TRAINING |= {"num_labels", "num_classes", "problem_type", "encoder_output_dropout_rate", "label_vocab_file"}
_ACTIVATIONS = {name: name for name in ("gelu", "gelu_new", "relu", "silu")}
_GATES = {"silu": "swiglu", "gelu": "geglu", "relu": "reglu"}


def model_of(params: Mapping[str, Any], *, bert: bool) -> ModelConfig:
    values = {key: value for key, value in params.items() if key not in _TRAINING and "initializer" not in key}
    section = Section(values | {"initializer_range": params.get("initializer_range")}, "model")
    model = model_config(section, bert=bert)
    section.findings.raise_refusals("zoo does not know what this does to the model")
    return model


def params_of(architecture: Architecture) -> dict[str, Any]:
    """The nearest that Cerebras has. Reading them back shows what is lost."""
    model, output = architecture.model, architecture.output
    assert isinstance(model, Bert | Gpt2 | Decoder)
    settings, options = essentials(model), model.norm_kwargs or {}
    plain = _ACTIVATIONS.get(settings[model.stored_as["activation"]], "gelu")
    norm: str | None = model.norm_type or model.usual_norm
    if norm == "layernorm" and not (options.get("elementwise_affine", True) and options.get("bias", True)):
        norm = "biasless-layernorm" if options.get("elementwise_affine", True) else "nonparametric-layernorm"
    params: dict[str, Any] = {
        "vocab_size": model.vocab_size,
        "hidden_size": model.hidden_size,
        "num_hidden_layers": model.num_layers,
        "num_heads": model.num_heads,
        "filter_size": settings[model.stored_as["ffn_size"]],
        "max_position_embeddings": model.max_positions,
        "initializer_range": model.init_std,
        "layer_norm_epsilon": model.norm_eps,
        "attention_dropout_rate": model.attention_dropout,
        "share_embedding_weights": isinstance(model, Bert) or model.tied,
        **({} if norm == "layernorm" else {"norm_type": norm}),
    }
    if isinstance(model, Bert):
        params |= {"dropout_rate": model.hidden_dropout, "encoder_nonlinearity": plain, "pooler_nonlinearity": "tanh"}
        params |= {"num_segments": model.num_segments} | ({} if model.mlm_bias else {"use_output_bias_in_mlm": False})
        heads: dict[str, dict[str, Any]] = {
            "pretraining": {"mlm_nonlinearity": plain},
            "masked": {"mlm_nonlinearity": plain, "disable_nsp": True},
            "sequence": {"num_labels": output.size, "task_dropout": model.score_dropout},
            "token": {"num_classes": output.size, "encoder_output_dropout_rate": model.score_dropout},
        }
        params |= heads.get(output.kind, {})
    elif isinstance(model, Gpt2):
        params |= {"dropout_rate": model.hidden_dropout, "embedding_dropout_rate": model.embedding_dropout}
        params |= {"nonlinearity": plain}
    else:
        params |= {"dropout_rate": 0.0, "nonlinearity": _GATES.get(model.activation, "swiglu"), **_rotary(model)}
    keys = "use_projection_bias_in_attention", "use_ffn_bias_in_attention", "use_ffn_bias"
    return params | {key: False for key, present in zip(keys, biases_of(model), strict=True) if not present}


def _rotary(model: Decoder) -> dict[str, Any]:
    size = model.hidden_size // model.num_heads
    params: dict[str, Any] = {"position_embedding_type": "rotary", "rotary_dim": size, "rope_theta": model.rope_theta}
    if model.kv_heads != model.num_heads:
        params["attention_module"] = "multiquery_attention"
        params["extra_attention_params"] = {"num_kv_groups": model.kv_heads}
    if scaling := dict(model.rope_scaling or {}):
        params |= {"pos_scaling_type": scaling.pop("rope_type"), "pos_scaling_factor": scaling.pop("factor")}
        params |= {"pos_scaling_extra_args": scaling} if scaling else {}
    return params | ({"attention_sliding_window_length": model.window(0)} if model.window(0) else {})
