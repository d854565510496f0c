"""How a matrix gets its first values."""

import math
from typing import Annotated, Literal, Self

from annotated_types import Gt, Lt

from zoo.config.record import Positive, record
from zoo.errors import listed, suggest

Finite = Annotated[float, Gt(-math.inf), Lt(math.inf)]
Nonlinearity = Literal["linear", "sigmoid", "tanh", "relu", "leaky_relu"]

# The deviation of a standard normal distribution that is cut at two.
_CUT_DEVIATION = 0.8796256610342398

# Name -> the parameters that it takes.
INITIALIZERS: dict[str, tuple[str, ...]] = {
    "constant": ("val",),
    "ones": (),
    "zeros": (),
    "eye": (),
    "uniform": ("a", "b"),
    "normal": ("mean", "std"),
    "truncated_normal": ("mean", "std", "a", "b"),
    "xavier_normal": ("gain",),
    "xavier_uniform": ("gain",),
    "glorot_normal": ("gain",),
    "glorot_uniform": ("gain",),
    "kaiming_normal": ("a", "mode", "nonlinearity"),
    "kaiming_uniform": ("a", "mode", "nonlinearity"),
    "variance_scaling": ("scale", "mode", "distribution"),
    "lecun_normal": (),
    "lecun_uniform": (),
}


@record
class Initializer:
    """A parameter left at None takes the name's default."""

    # The distribution. It must be set.
    name: str
    # The value of `constant`.
    val: Finite | None = None
    # Of a normal distribution.
    mean: Finite | None = None
    # Of a normal distribution, before any cut.
    std: Positive | None = None
    # The lower bound, which is absolute, or the slope of Kaiming's leaky ReLU.
    a: Finite | None = None
    # The upper bound.
    b: Finite | None = None
    # Xavier's factor on the deviation, or the nonlinearity whose gain it is.
    gain: Positive | Nonlinearity | None = None
    # Gives Kaiming's gain.
    nonlinearity: Nonlinearity | None = None
    # The variance of `variance_scaling`, times the fan.
    scale: Positive | None = None
    # Which fan divides the variance.
    mode: Literal["fan_in", "fan_out", "fan_avg"] | None = None
    # Of `variance_scaling`.
    distribution: Literal["truncated_normal", "normal", "uniform"] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name.lower())
        if self.name not in INITIALIZERS:
            raise ValueError(f"there is no initializer {self.name!r}. {suggest(self.name, INITIALIZERS)}")
        taken = INITIALIZERS[self.name]
        if stray := [key for key, value in vars(self).items() if value is not None and key not in ("name", *taken)]:
            raise ValueError(f"{self.name} has no parameter {listed(stray)}. It takes {listed(taken) or 'none'}")
        (low, high), reach = self.bounds, 3 * self.deviation
        if "b" in taken and low >= high:
            raise ValueError(f"the bound a ({low}) must lie below b ({high})")
        if self.name == "truncated_normal" and not low - reach < (self.mean or 0) < high + reach:
            raise ValueError(f"the mean lies far outside the bounds {low} and {high}, which are absolute. Set a and b")

    @property
    def deviation(self) -> float:
        return self.std or 0.05

    @property
    def bounds(self) -> tuple[float, float]:
        reach = 0.05 if self.name == "uniform" else 2 * self.deviation
        return -reach if self.a is None else self.a, reach if self.b is None else self.b

    def as_variance_scaling(self) -> Self | None:
        """The same initializer with that name's three parameters. None if it does not depend on the fans."""
        family, _, shape = self.name.partition("_")
        match family:
            case "xavier" | "glorot":
                gain = _gain(self.gain, 0.01) if isinstance(self.gain, str) else self.gain or 1
                scale, mode = gain**2, "fan_avg"
            case "kaiming":
                scale, mode = _gain(self.nonlinearity or "leaky_relu", self.a or 0) ** 2, self.mode or "fan_in"
            case "lecun":
                scale, mode, shape = 1, "fan_in", shape.replace("normal", "truncated_normal")
            case "variance":
                scale, mode, shape = self.scale or 1, self.mode or "fan_in", self.distribution or "truncated_normal"
            case _:
                return None
        return type(self)(name="variance_scaling", scale=scale, mode=mode, distribution=shape)  # type: ignore[arg-type]

    def for_fans(self, fan_in: int, fan_out: int) -> Self:
        """The same initializer under one of the names that do not depend on the fans."""
        scaling = self.as_variance_scaling()
        if scaling is None:
            return self
        fan = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[str(scaling.mode)]
        std = math.sqrt((scaling.scale or 1) / fan)
        if scaling.distribution == "uniform":
            return type(self)(name="uniform", a=-std * math.sqrt(3), b=std * math.sqrt(3))
        if scaling.distribution == "normal":
            return type(self)(name="normal", std=std)
        return type(self)(name="truncated_normal", std=std / _CUT_DEVIATION)


def _gain(nonlinearity: Nonlinearity, slope: float) -> float:
    return {"tanh": 5 / 3, "relu": math.sqrt(2), "leaky_relu": math.sqrt(2 / (1 + slope**2))}.get(nonlinearity, 1)
