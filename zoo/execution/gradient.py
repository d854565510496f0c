"""What a step's backward pass has found. It stays on the device until the host asks for a number."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from math import hypot, sqrt

import torch
from torch import Tensor


@dataclass(frozen=True)
class Gradient:
    # Each weight's squared norm, which holds the loss scale, and then each loss term's mean over the step.
    figures: Tensor
    # The stage of each weight, and the number of stages.
    stages: Sequence[int]
    stage_count: int
    term_names: Sequence[str]
    scale: float

    def divisor(self, limit: float | None) -> Tensor:
        """What takes out the loss scale, and brings the norm down to `limit`."""
        if not limit:
            return torch.full((), self.scale, dtype=torch.float32, device=self.figures.device)
        return (self.figures[: len(self.stages)].sum().sqrt() / limit).clamp(min=self.scale)

    @property
    def terms(self) -> dict[str, float]:
        return dict(zip(self.term_names, self._on_host[len(self.stages) :], strict=True))

    @property
    def stage_norms(self) -> list[float]:
        squares = [0.0] * self.stage_count
        for stage, square in zip(self.stages, self._on_host, strict=False):
            squares[stage] += square
        return [sqrt(square) / self.scale for square in squares]

    @property
    def norm(self) -> float:
        return hypot(*self.stage_norms)

    @cached_property
    def _on_host(self) -> list[float]:
        return self.figures.tolist()
