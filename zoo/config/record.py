"""Records: frozen dataclasses whose fields are config keys. The comment above a field is its entry in the manual."""

from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar, dataclass_transform

from annotated_types import Ge, Gt, Le, Lt

Count = Annotated[int, Ge(1)]
Steps = Annotated[int, Ge(0)]
Positive = Annotated[float, Gt(0), Lt(float("inf"))]
NonNegative = Annotated[float, Ge(0), Lt(float("inf"))]
Rate = Annotated[float, Ge(0), Lt(1)]
Share = Annotated[float, Ge(0), Le(1)]

T = TypeVar("T")
R = TypeVar("R", bound="Record")


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
def record(cls: type[T]) -> type[T]:
    """Make a class a record. Its `__post_init__` may raise ValueError to refuse a combination of values."""
    return dataclass(frozen=True, kw_only=True)(cls)


@record
class Record:
    """An option of a config group. The registry fills in `name`."""

    name: str = ""


@record
class Auto(Record):
    """The option `auto`. Its settings are validated once the checkpoint or the machine has decided their type."""

    name: str = "auto"
    settings: dict[str, Any] = field(default_factory=dict)
