"""Rotary position embedding (Su et al. 2021)."""

import torch
from torch import Tensor

from zoo.nn.packed import Packed


class Rotary:
    """Rotates dimension i of each head with dimension i + D/2. It is no module, so no cast can reach its angles."""

    def __init__(self, frequencies: Tensor, scale: float = 1.0) -> None:
        self._frequencies, self._scale = frequencies, scale

    @staticmethod
    def frequencies(head_size: int, theta: float) -> Tensor:
        return 1 / theta ** (torch.arange(0, head_size, 2, dtype=torch.float32, device="cpu") / head_size)

    def __call__(self, x: Tensor, batch: Packed) -> Tensor:
        """x is [T, heads, D]."""
        cos, sin = batch.derived((self, x.dtype), lambda: self.tables(batch.positions, x.dtype))
        return torch.addcmul(x * cos, x.roll(x.shape[-1] // 2, -1), sin)

    def tables(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Cosines and signed sines, [T, 1, D]. The angles are always formed in fp32."""
        angles = positions[:, None, None].float() * self._frequencies.to(positions.device)
        cos, sin = angles.cos() * self._scale, angles.sin() * self._scale
        return torch.cat([cos, cos], -1).to(dtype), torch.cat([-sin, sin], -1).to(dtype)
