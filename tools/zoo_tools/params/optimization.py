"""The optimizer and its schedule. A params file gives rates, and a recipe gives shares of the highest."""

import math
from itertools import accumulate
from typing import Any

from zoo.api import Count, ModelConfig, NonNegative, Positive, Rate
from zoo_plugins.params.section import REQUIRED, Section
from zoo_tools.params.layout import Layout, named

# For each of zoo's keys, the key, type and default in Cerebras.
_Keys = dict[str, tuple[str, Any, Any]]
_START: _Keys = {"start": ("initial_learning_rate", NonNegative, REQUIRED)}
_RAMP: _Keys = {**_START, "end": ("end_learning_rate", NonNegative, REQUIRED)}
_CYCLE: _Keys = {"cycle": ("cycle", bool, None)}
_DECAY: _Keys = {**_START, "decay_rate": ("decay_rate", Positive, REQUIRED), "staircase": ("staircase", bool, None)}
_CUTS: _Keys = {**_START, "gamma": ("gamma", Positive, REQUIRED)}
_MILESTONES: _Keys = {"milestones": ("milestones", list[Count], REQUIRED)}
# Cerebras's name -> zoo's.
_SCHEDULES: dict[str, tuple[str, _Keys]] = {
    "constant": ("constant", {"start": ("learning_rate", NonNegative, REQUIRED)}),
    "linear": ("linear", _RAMP | _CYCLE),
    "polynomial": ("polynomial", {**_RAMP, **_CYCLE, "power": ("power", Positive, None)}),
    "cosinedecay": ("cosine", _RAMP),
    "exponential": ("exponential", _DECAY),
    "inverseexponentialtimedecay": ("inverse_time", {**_DECAY, "step_exponent": ("step_exponent", Positive, REQUIRED)}),
    "inversesquarerootdecay": (
        "inverse_sqrt",
        {"start": ("initial_learning_rate", NonNegative, 1), "hold_steps": ("warmup_steps", Count, 1)},
    ),
    "piecewiseconstant": ("piecewise", {"shares": ("learning_rates", list[NonNegative], REQUIRED), **_MILESTONES}),
    "step": ("step", {**_CUTS, "step_size": ("step_size", Count, REQUIRED)}),
    "multistep": ("multistep", {**_CUTS, **_MILESTONES}),
    "cosineannealing": (
        "cosine_annealing",
        {**_START, "end": ("eta_min", NonNegative, 0), "half_period": ("T_max", Count, REQUIRED)},
    ),
    "multiplicative": ("multiplicative", {**_START, "coefficient": ("coefficient", Positive, REQUIRED)}),
}
_NEED_LENGTH = ("linear", "polynomial", "cosine", "exponential", "inverse_time")
_COMPOUNDS = {"sequential": "sequence", "chained": "chained"}


def optimization(layout: Layout, model: ModelConfig) -> dict[str, Any]:
    section = layout.optimizer
    if not section.values and not layout.schedules:
        section.findings.notes.append("There is no optimizer, so zoo's default one and its schedule apply.")
        return {}
    optimizer = _optimizer(section, model)
    if layout.schedules:
        section.skip("lr", "learning_rate")
        lr, schedule = _schedule(layout.schedules)
    else:
        lr, schedule = section.take("learning_rate", NonNegative, 1e-3, formerly="lr"), {"name": "constant"}
    return {"optimizer": {**optimizer, "lr": lr}, "schedule": {**schedule, "warmup_ratio": 0}}


def _optimizer(section: Section, model: ModelConfig) -> dict[str, Any]:
    name = section.take("optimizer_type", str, REQUIRED).lower()
    settings = {
        "name": name,
        "weight_decay": section.take("weight_decay", NonNegative, 0.0, formerly="weight_decay_rate"),
    }
    if name == "sgd":
        section.require(nesterov=False, maximize=False)
        return settings | {key: section.take(key, Rate, 0.0) for key in ("momentum", "dampening")}
    if name not in ("adamw", "adam", "lamb", "lion"):
        section.refuse("optimizer_type", "zoo has the same rule for AdamW, Adam, Lamb, Lion and SGD")
        section.skip(*section.values)
        return settings
    betas = section.take("betas", tuple[Rate, Rate], (0.9, 0.99 if name == "lion" else 0.999))
    settings["betas"] = [section.take(key, Rate, beta) for key, beta in zip(("beta1", "beta2"), betas, strict=True)]
    if name == "lion":
        return settings
    settings["eps"] = section.take("eps", Positive, 1e-6, formerly="epsilon")
    if name == "lamb":
        section.require(adam=False)
        if model.model_type == "gpt2":
            section.refuse("optimizer_type", "GPT-2 in zoo has one trust ratio for queries, keys and values together")
        return settings | {"bias_correction": False, "max_weight_norm": 10}
    corrects = section.take("correct_bias", bool, True, formerly="use_bias_correction") or name == "adam"
    amsgrad = section.take("amsgrad", bool, False)
    return settings | {"bias_correction": corrects, "eps_before_correction": True, "amsgrad": amsgrad}


def _schedule(sections: list[Section]) -> tuple[float, dict[str, Any]]:
    """The peak rate, and the schedule in shares of it."""
    first, milestones = sections[0], None
    if compound := _COMPOUNDS.get(_kind(first)):
        sections, milestones = named(first, "schedulers", "scheduler"), first.take("milestones", list[int])
        first.take("schedulers", list, REQUIRED)
    else:
        compound = first.choose("main_scheduler", _COMPOUNDS, "sequential")
        for section in sections[1:]:
            section.require(main_scheduler=first.values.get("main_scheduler"))
    pieces = [_piece(section) for section in sections]
    if milestones is not None and milestones != list(accumulate(piece.get("total_iters", 0) for piece in pieces[:-1])):
        first.refuse("milestones", "zoo switches at the running sums of total_iters")

    peaks = [max(piece.get("shares") or [piece.get("start", 0), piece.get("end", 0)]) for piece in pieces]
    lr = math.prod(peaks) if compound == "chained" else max(peaks, default=0)
    for piece, peak in zip(pieces, peaks, strict=True):
        unit = (peak if compound == "chained" else lr) or 1
        piece.update({key: _share(piece[key], unit) for key in ("start", "end", "shares") if key in piece})
    return lr, pieces[0] if len(pieces) == 1 else {"name": compound, "pieces": pieces}


def _share(rate: Any, unit: float) -> Any:
    """Rounded, so that a tenth reads 0.1."""
    return [_share(item, unit) for item in rate] if isinstance(rate, list) else float(f"{rate / unit:.14g}")


def _kind(section: Section) -> str:
    return section.take("scheduler", str, REQUIRED).lower().removesuffix("scheduler").removesuffix("lr")


def _piece(section: Section) -> dict[str, Any]:
    if _kind(section) not in _SCHEDULES:
        section.refuse("scheduler", f"zoo has {', '.join(_SCHEDULES)}")
        section.skip(*section.values)
        return {}
    name, keys = _SCHEDULES[_kind(section)]
    piece = {"name": name, **{key: section.take(*source) for key, source in keys.items()}}
    length = REQUIRED if name in _NEED_LENGTH else piece.get("half_period")
    piece["total_iters"] = section.take("total_iters", Count, length, formerly="steps")
    if name == "inverse_sqrt":
        piece["start"] *= section.take("scale", Positive, 1) / math.sqrt(piece["hold_steps"])
    if piece.get("cycle"):
        section.note("cycle", "the rate will cycle. Cerebras accepts the key, but stays at the end rate.")
    section.skip("alpha")
    return {key: value for key, value in piece.items() if value is not None}
