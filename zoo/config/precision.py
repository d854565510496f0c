"""The `precision` group."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Literal, Self

from zoo.config.record import Count, Positive, record

Name = Literal["auto", "fp32", "bf16", "fp16", "cbfloat16", "int8"]
HalfType = Literal["bfloat16", "float16", "cbfloat16"]
_HALF_TYPES: dict[Name, HalfType] = {"bf16": "bfloat16", "fp16": "float16", "cbfloat16": "cbfloat16"}


@record
class Precision:
    """`name` sets `mixed_precision` and `fp16_type` where they are None. `resolved` fills in every None."""

    name: Name = "auto"
    # Whether products are in 16 bits. None follows the option.
    mixed_precision: bool | None = None
    # The 16-bit type.
    fp16_type: HalfType | None = None
    # Computes in fp32, with the inputs of each layer's product rounded to `fp16_type`.
    boundary_casting: bool = False
    # Decides `attention_softmax_fp32`, and nothing else.
    opt_level: Literal[0, 1, 2] = 1
    # True, except at level 2, or at level 1 with the `compatible` kernel.
    attention_softmax_fp32: bool | None = None
    # Dynamic for the 16-bit types with a short exponent, otherwise 1.
    loss_scaling_factor: Positive | Literal["dynamic"] | None = None
    # Where a dynamic scale starts. It halves at each overflow.
    initial_loss_scale: Positive = 2.0**15
    # The least that it becomes. An overflow there ends the run.
    min_loss_scale: Positive = 2.0**-14
    # The most that it becomes.
    max_loss_scale: Positive = 2.0**15
    # Steps without an overflow after which it doubles.
    steps_per_increase: Count = 2000

    def __post_init__(self) -> None:
        if self.boundary_casting and (
            self.name in _HALF_TYPES if self.mixed_precision is None else self.mixed_precision
        ):
            raise ValueError("boundary_casting needs fp32 arithmetic. Set precision=fp32")
        if self.name == "int8" and (self.boundary_casting or self.fp16_type not in (None, "bfloat16")):
            raise ValueError("int8 goes with bf16 or fp32. Leave fp16_type and boundary_casting out")
        if not self.min_loss_scale <= self.initial_loss_scale <= self.max_loss_scale:
            raise ValueError("initial_loss_scale must lie between min_loss_scale and max_loss_scale")

    def resolved(self, kernel: str, fast_at_bf16: Callable[[], bool]) -> Self:
        mixed = self.mixed_precision
        if mixed is None and self.name in ("auto", "int8"):
            mixed = not self.boundary_casting and (self.fp16_type is not None or fast_at_bf16())
        elif mixed is None:
            mixed = self.name != "fp32"
        half = self.fp16_type or _HALF_TYPES.get(self.name, "float16" if self.boundary_casting else "bfloat16")
        softmax = self.attention_softmax_fp32
        if softmax is None:
            softmax = self.opt_level == 0 or (self.opt_level == 1 and kernel != "compatible")
        narrow = half != "bfloat16" and (mixed or self.boundary_casting)
        floats = next(name for name, kind in _HALF_TYPES.items() if kind == half) if mixed else "fp32"
        return replace(
            self,
            name="int8" if self.name == "int8" else floats,
            mixed_precision=mixed,
            fp16_type=half,
            attention_softmax_fp32=softmax,
            loss_scaling_factor=self.loss_scaling_factor or ("dynamic" if narrow else 1.0),
        )


def without_derived(values: Mapping[str, Any], kernel: str) -> dict[str, Any]:
    """A recipe's section, less what follows from the rest of it.

    A run's config.yaml spells everything out, and would otherwise overrule a `precision=` given beside it.
    """
    if values.get("name", "auto") == "auto" or values.get("boundary_casting"):
        return dict(values)
    given = {key: values[key] for key in ("name", "opt_level") if key in values}
    derived = Precision(**given).resolved(kernel, lambda: bool(values.get("mixed_precision")))
    keys = ("mixed_precision", "fp16_type", "attention_softmax_fp32", "loss_scaling_factor")
    return {key: value for key, value in values.items() if key not in keys or value != getattr(derived, key)}
