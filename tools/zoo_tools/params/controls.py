"""Precision, adapters and the training loop."""

from typing import Annotated, Any, Literal

from annotated_types import Le

from zoo.api import Count, ModelConfig, NonNegative, Positive, Rate, Steps
from zoo_plugins.params.section import REQUIRED, Section
from zoo_tools.params.layout import Layout

_Level = Annotated[Steps, Le(2)]
_PRECISIONS = {"bfloat16": "bf16", "float16": "fp16", "cbfloat16": "cbfloat16"}
_SCALE_KEYS = ("initial_loss_scale", "min_loss_scale", "max_loss_scale", "steps_per_increase")
# zoo's key -> the key under `model` in a legacy file, and the callback with its argument in the other style.
_ADAPTERS = {
    "lora": ("lora_params", "Lora", "lora_params"),
    "compression": ("compression", "WeightCompression", "compressions"),
    "selective_grad": ("selective_grad", "SelectiveGrad", "selective_grads"),
}


def precision(layout: Layout, model: ModelConfig) -> dict[str, Any]:
    section, gradients = layout.precision, layout.gradients
    if layout.legacy:
        mixed = section.take("mixed_precision", bool, False) or layout.run.values.get("target_device") == "CSX"
        usual = "bfloat16" if section.take("use_bfloat16", bool, model.causal) else "float16"
    else:
        backend = layout.run.values.get("backend")
        on_wafer = isinstance(backend, dict) and backend.get("backend_type") == "CSX"
        mixed, usual = section.take("enabled", bool, "precision" in layout.run) or on_wafer, "bfloat16"
    half = section.choose("fp16_type", _PRECISIONS, usual)
    level = section.take("precision_opt_level", _Level, 1)
    settings = {
        "name": half if mixed else "fp32",
        "opt_level": layout.run.take("precision_opt_level", _Level, level),
        "loss_scaling_factor": 1.0,
    }
    if layout.model.take("boundary_casting", bool):
        settings["boundary_casting"] = True
    if model.causal:
        layout.model.skip("attention_softmax_fp32")  # Cerebras derives it, and so does zoo.
    else:
        settings["attention_softmax_fp32"] = layout.model.take("attention_softmax_fp32", bool, True)

    if settings["name"] in ("fp16", "cbfloat16"):
        settings["loss_scaling_factor"] = gradients.take("loss_scaling_factor", Positive | Literal["dynamic"], 1.0)
    if settings["loss_scaling_factor"] == "dynamic":
        cap = gradients.take("max_loss_scale", Positive, 2.0 ** (31 if half == "cbfloat16" else 15))
        settings["initial_loss_scale"] = gradients.take("initial_loss_scale", Positive, cap)
        settings["min_loss_scale"] = gradients.take("min_loss_scale", Positive, 2.0**-14)
        settings["max_loss_scale"] = max(cap, settings["initial_loss_scale"])
        settings["steps_per_increase"] = gradients.take("steps_per_increase", Count, 2000)
    gradients.skip("loss_scaling_factor", *_SCALE_KEYS)

    kernel = layout.model.values.get("attention_kernel")
    if kernel in ("default", "compatible"):
        layout.model.take("attention_kernel", str)
    layout.model.skip("attention_kernel")
    return {"precision": settings, "attention_kernel": "compatible" if kernel == "compatible" else "default"}


def adapters(layout: Layout) -> dict[str, Any]:
    found = {}
    for key, (legacy_key, callback, argument) in _ADAPTERS.items():
        sections = layout.model.children(legacy_key) + layout.callbacks.child(callback).children(argument)
        records = [record for section in sections for record in (_lora if key == "lora" else _filter)(key, section)]
        if records:
            found[key] = records if len(records) > 1 else records[0]
    return found


def _lora(key: str, section: Section) -> list[dict[str, Any]]:
    section.skip("fan_in_fan_out")  # The checkpoint decides.
    settings = {
        "r": section.take("r", Count, REQUIRED),
        "alpha": section.take("alpha", Positive, 1),
        "dropout": section.take("dropout", Rate, 0),
        "merge_weights": section.take("merge_weights", bool, True),
    }
    # Without targets Cerebras adapts every layer, and zoo only those of the blocks.
    targets = section.take("target_modules", list[str])
    return [settings | {"target_modules": names} for names in ([targets] if targets else [["Linear"], ["Embedding"]])]


def _filter(key: str, section: Section) -> list[dict[str, Any]]:
    compresses = key == "compression"
    globs = section.take("param_filter", str | list[str], REQUIRED if compresses else None)
    if globs not in (None, "*"):
        section.note("param_filter", f"zoo matches the names that `zoo inspect` shows. Check {key}.param_filter.")
    if compresses:
        return [{"format": section.take("format", Literal["mx8-e4m3", "mx8-e3m4"], REQUIRED), "param_filter": globs}]
    return [{"init_method": section.take("init_method", Literal["outlier"], "outlier"), "param_filter": globs}]


def training(layout: Layout) -> dict[str, Any]:
    loop, gradients, callbacks = layout.loop, layout.gradients, layout.callbacks
    gradients.require(max_gradient_value=None)
    loop.require(steps_per_epoch=None)
    steps = [count for key in ("max_steps", "num_steps") if (count := loop.take(key, Count))]
    if steps and "num_epochs" in loop:
        loop.refuse("num_epochs", "zoo takes a number of steps or of epochs, and not both")
    accumulated = (layout.optimizer if layout.legacy else loop).take("grad_accum_steps", Count, 1)
    batch_size = layout.train_input.take("batch_size", Count)
    summaries = [
        gradients.take("log_summaries", bool, formerly="log_loss_scale"),
        layout.run.take("log_summaries", bool),
        callbacks.take("ComputeNorm", dict) is not None,
    ]
    eval_every = loop.take("eval_frequency", NonNegative) if layout.eval_input.values else None
    if eval_every and eval_every <= 1 and not isinstance(loop.values["eval_frequency"], int):
        eval_every = None
        loop.note("eval_frequency", "a share of an epoch is left out. Set train.eval_every to a number of steps.")
    if "eval_steps" in loop:
        loop.note("eval_steps", "zoo evaluates on all of data.eval.")
    loop.skip("eval_frequency")
    settings = {
        "batch_size": batch_size and batch_size * accumulated,
        "max_steps": min(steps, default=None),
        "epochs": loop.take("num_epochs", Count),
        "shuffle": layout.train_input.take("shuffle", bool, False),
        "eval_every": int(eval_every) if eval_every else None,
        "save_every": layout.checkpoint.take("steps", Steps, formerly="checkpoint_steps") or None,
        "keep_checkpoints": layout.run.take(
            "max_checkpoints", Count, callbacks.child("KeepNCheckpoints").take("n", Count)
        ),
        "log_summaries": any(summaries),
    }
    train = {key: value for key, value in settings.items() if value is not None}
    return {"train": train | {"clip_norm": gradients.take("max_gradient_norm", Positive)}, **_start(layout)}


def _start(layout: Layout) -> dict[str, Any]:
    states = layout.run if layout.legacy else layout.callbacks.child("LoadCheckpointStates")
    key = "checkpoint_path" if layout.legacy else "ckpt_path"
    path = layout.start.take(key, str)
    if states.take("load_checkpoint_states", str) != "model" and path:
        layout.start.refuse(key, "zoo loads only the weights of such a file, so set load_checkpoint_states to model")
    settings = {"checkpoint": path, "seed": layout.run.take("seed", int), "out": layout.run.take("model_dir", str)}
    return {key: value for key, value in settings.items() if value is not None}
