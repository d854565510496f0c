"""Between a checkpoint and a foreign key table, by way of the model's own parameters and without torch."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from zoo.api import ModelConfig, Output, ZooError, listed
from zoo.checkpoint import Architecture, Checkpoint, Key, KeyTable, LazyTensor, Reading, is_compressed, match_tensors
from zoo_plugins.models.bert import Bert
from zoo_plugins.models.gpt2 import Gpt2
from zoo_plugins.models.llama.config import Decoder, Llama, Mistral, Qwen2, Qwen3

Shapes = dict[str, tuple[int, ...]]
DECODERS: dict[type[ModelConfig], Collection[str]] = dict.fromkeys(
    [Gpt2, Llama, Mistral, Qwen2, Qwen3], ("next_token",)
)
# Settings that only training uses, and those that `essentials` states in a form of its own.
_TRAINING = ("_dropout", "init_std", "padding_id")
_RESTATED = {"attention_bias", "mlp_bias", "use_sliding_window", "max_window_layers", "layer_types"}
# What stays true of a model whose settings have changed.
_LASTING = ("bos_token_id", "eos_token_id", "pad_token_id", "id2label", "label2id", "problem_type")


def head_size(model: Decoder) -> int:
    return model.head_size or model.hidden_size // model.num_heads


def biases_of(model: Bert | Gpt2 | Decoder) -> tuple[bool, bool, bool]:
    """Whether attention's inputs, its output, and the feed-forward layers have any."""
    if isinstance(model, Gpt2):
        return model.qkv_bias, model.attention_out_bias, model.mlp_bias
    return (model.attention_bias, model.attention_bias, True) if isinstance(model, Bert) else model.biases


def decoder_inputs(model: Decoder, qkv: tuple[str, ...], gate_and_up: tuple[str, str], *, paired: bool) -> list[Key]:
    """The keys of the fused matrices. `paired` says that the format rotates neighbours."""
    shares, heads = (model.num_heads, model.kv_heads, model.kv_heads), (head_size(model),) * 2 if paired else ()
    return [
        Key("blocks.{n}.attention.qkv", qkv, shares=shares, interleaved=heads),
        Key("blocks.{n}.feed_forward.up", gate_and_up),
    ]


def parameter_shapes(architecture: Architecture) -> Shapes:
    """What the model's `named_parameters` gives, for BERT, GPT-2 and the Llama families."""
    model, kind, size = architecture.model, architecture.output.kind, architecture.model.hidden_size
    shapes: Shapes = {}

    def linear(name: str, rows: int, columns: int = size, bias: bool = True) -> None:
        shapes.update({f"{name}.weight": (rows, columns), **({f"{name}.bias": (rows,)} if bias else {})})

    def norm(name: str, width: int = size) -> None:
        options = model.norm_kwargs or {}
        shifts = (model.norm_type or model.usual_norm) == "layernorm" and options.get("bias", True)
        leaves = ["weight", *(["bias"] if shifts else [])] if options.get("elementwise_affine", True) else []
        shapes.update({f"{name}.{leaf}": (width,) for leaf in leaves})

    assert isinstance(model, Bert | Gpt2 | Decoder)
    linear("embeddings.words", model.vocab_size, bias=False)
    queries, keys, inner, gates = size, size, model.ffn_size or 4 * size, 1
    if isinstance(model, Decoder):
        queries, keys, gates = model.num_heads * head_size(model), model.kv_heads * head_size(model), 2
    else:
        linear("embeddings.positions", model.max_positions, bias=False)
    biases = biases_of(model)
    for block in (f"blocks.{n}" for n in range(model.num_layers)):
        norm(f"{block}.attention_norm")
        linear(f"{block}.attention.qkv", queries + 2 * keys, bias=biases[0])
        for part in "qk" if isinstance(model, Decoder) and model.head_norms else "":
            norm(f"{block}.attention.{part}_norm", queries // model.num_heads)
        linear(f"{block}.attention.out", size, queries, biases[1])
        norm(f"{block}.feed_forward_norm")
        linear(f"{block}.feed_forward.up", gates * inner, bias=biases[2])
        linear(f"{block}.feed_forward.down", size, inner, biases[2])
    if not isinstance(model, Bert):
        norm("norm")
        if not model.tied:
            linear("readout", model.vocab_size, bias=False)
        return shapes

    linear("embeddings.segments", model.num_segments, bias=False)
    norm("embeddings.norm")
    pooled = {"readout.next_sentence.pooler": size, "readout.next_sentence.score": 2}
    layers = {
        "sequence": {"readout.pooler": size, "readout.score": architecture.output.size},
        "token": {"readout.score": architecture.output.size},
        "span": {"readout.span": 2},
        "next_sentence": pooled,
        "pretraining": pooled,
    }
    for name, rows in layers.get(kind, {}).items():
        linear(name, rows)
    if kind in ("masked", "pretraining") and model.mlm_transform:
        linear("readout.masked.transform.dense", size)
        norm("readout.masked.transform.norm")
    if kind in ("masked", "pretraining") and model.mlm_bias:
        shapes["readout.masked.bias"] = (model.vocab_size,)
    return shapes


def parameters_of(
    checkpoint: Checkpoint, format: str, outputs: Mapping[type[ModelConfig], Collection[str]]
) -> tuple[Architecture, dict[str, LazyTensor]]:
    """For writing a format that has a place for these families with these outputs."""
    architecture = None if is_compressed(checkpoint) else checkpoint.architecture
    kinds = [kinds for family, kinds in outputs.items() if architecture and type(architecture.model) is family]
    if architecture is None or not kinds:
        raise ZooError(
            f"The {format} format holds {listed(family.model_type for family in outputs)} as zoo implements them, and "
            f"not this {checkpoint.config.get('model_type', 'model without a config.json')}"
            f"{' in mx8' * is_compressed(checkpoint)}. Choose another format."
        )
    # The original BERT checkpoints declare one of their two heads.
    if architecture.output.kind == "masked" and "cls.seq_relationship.weight" in checkpoint.tensors:
        architecture = replace(architecture, output=Output("pretraining"))
    if architecture.output.kind not in kinds[0]:
        classes = architecture.model.architectures
        raise ZooError(
            f"The {format} format has no place for a {classes[architecture.output.kind]}, only for "
            f"{listed(classes[kind] for kind in kinds[0])}. Choose another format."
        )
    found = match_tensors(architecture.keys, checkpoint.tensors, parameter_shapes(architecture), same_head=True)
    if found.left_behind:
        raise ZooError(f"The {format} format has no place for {listed(found.left_behind)}. --drop leaves tensors out.")
    return architecture, found.loaded


def essentials(model: ModelConfig) -> dict[str, Any]:
    """The settings that decide what a model computes, by their keys in config.json and each in one spelling."""
    values = {field: getattr(model, field) for field in model.stored_as if not field.endswith(_TRAINING)}
    values["ffn_size"] = values["ffn_size"] or 4 * model.hidden_size
    values["activation"] = values["activation"].replace("gelu_pytorch_tanh", "gelu_new")
    if isinstance(model, Decoder):
        windows = [model.window(layer) for layer in range(model.num_layers)]
        windows = [window if window and window < model.max_positions else None for window in windows]
        values = {field: value for field, value in values.items() if field not in _RESTATED}
        values |= {"num_kv_heads": model.kv_heads, "head_size": head_size(model), "q_norm": model.head_norms}
        values |= {"biases": model.biases, "sliding_window": windows[0] if len(set(windows)) == 1 else windows}
    return {model.stored_as.get(field, field): value for field, value in values.items()}


def refuse_lost(model: ModelConfig, read_back: ModelConfig, format: str) -> None:
    """`read_back` is what the format's settings for `model` describe."""
    kept = essentials(read_back)
    if lost := [f"{key}={value!r}" for key, value in essentials(model).items() if kept.get(key) != value]:
        raise ZooError(f"The {format} format cannot express the model's {listed(lost)}. Choose another format.")


def recognized(config: Mapping[str, Any], reading: Reading) -> Architecture | None:
    """None unless the config is that of a family here."""
    found = reading.recognize(config)
    return found if found and type(found.model) in (Bert, *DECODERS) else None


def restored(model: ModelConfig, output: Output, table: KeyTable, foreign: Checkpoint, reading: Reading) -> Checkpoint:
    """The checkpoint under the family's own names. A config that came along stays whole if it is still true."""
    if model.num_layers > len(foreign.tensors):
        raise ZooError(f"The settings give {model.num_layers} layers, and the checkpoint has fewer. Check them.")
    config, known = foreign.config, recognized(foreign.config, reading)
    same_head = known and (known.output.kind == output.kind or output.kind == "pretraining")
    if not (known and same_head and essentials(known.model) == essentials(model)):
        labels = {"id2label": {str(index): f"LABEL_{index}" for index in range(output.size)}} if output.size else {}
        lasting = {key: config[key] for key in _LASTING if key in config and same_head}
        config = model.stored_config(output) | labels | lasting
    architecture = Architecture(reading.architecture(config).model, output)
    found = match_tensors(table, foreign.tensors, parameter_shapes(architecture), same_head=True)
    if found.left_behind:
        raise ZooError(f"The checkpoint's settings leave no place for {listed(found.left_behind)}. Check them.")
    return replace(foreign, config=config, tensors=architecture.keys.store(found.loaded))
