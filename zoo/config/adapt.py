"""`lora`, `compression` and `selective_grad`. Globs and names refer to a checkpoint's stored names."""

from typing import Literal, TypeVar

from zoo.config.record import Count, Positive, Rate, record

T = TypeVar("T")


def each(value: T | list[T] | None) -> list[T]:
    """The items of a key that takes one or a list."""
    return [] if value is None else value if isinstance(value, list) else [value]


@record
class Lora:
    r: Count = 8
    # None means `r`, a scale of 1.
    alpha: Positive | None = None
    dropout: Rate = 0
    # Whether the targets are stored as [in, out]. None goes by the checkpoint, and any other value must agree with it.
    fan_in_fan_out: bool | None = None
    merge_weights: bool = True
    # Class names that must all lie on a layer's path.
    target_modules: list[str] | None = None
    # Ends of stored module names, any of which selects a layer.
    target_names: list[str] | None = None


@record
class Compression:
    format: Literal["mx8-e4m3", "mx8-e3m4"]
    param_filter: str | list[str]


@record
class SelectiveGrad:
    param_filter: str | list[str] | None = None
    init_method: Literal["outlier"] = "outlier"
