"""`lora`, `compression` and `selective_grad`. Globs and names refer to a checkpoint's stored names."""

from typing import Literal, TypeVar

from zoo.config.record import Count, Positive, Rate, record

T = TypeVar("T")


def each(value: T | list[T] | None) -> list[T]:
    """The items of a key that takes one or a list."""
    return [] if value is None else value if isinstance(value, list) else [value]


@record
class Lora:
    # The rank. A layer's weight becomes W + (`alpha` / `r`) B A.
    r: Count = 8
    # None means `r`, a scale of 1.
    alpha: Positive | None = None
    # On the adapter's input. Layers that are one matrix in memory share a mask, and embeddings have none.
    dropout: Rate = 0
    # Whether the targets are stored as [in, out]. None goes by the checkpoint, and any other value must agree with it.
    fan_in_fan_out: bool | None = None
    # Whether the merged model is written to `out/model`. In a list, every record must allow it.
    merge_weights: bool = True
    # Class names that must all lie on a layer's path, as in Cerebras's model zoo.
    target_modules: list[str] | None = None
    # Ends of stored module names, any of which selects a layer, as in PEFT.
    target_names: list[str] | None = None


@record
class Compression:
    # The exponent and mantissa bits of each value. It must be set.
    format: Literal["mx8-e4m3", "mx8-e3m4"]
    # Globs over the stored names of the matrices to compress, in which `*` crosses dots. It must be set.
    param_filter: str | list[str]


@record
class SelectiveGrad:
    # Globs over stored names. None means every matrix that trains, except embeddings and the vocabulary's output.
    param_filter: str | list[str] | None = None
    # How the entries that train are chosen.
    init_method: Literal["outlier"] = "outlier"
