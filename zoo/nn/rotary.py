"""Rotary position embedding (Su et al. 2021)."""

import torch
from torch import Tensor

from zoo.nn.packed import Packed, send


class Rotary:
    """With F frequencies, rotates dimension i of each head with dimension i + F. Those from 2F on pass unchanged.

    It is no module, so no cast can reach its angles.
    """

    def __init__(self, frequencies: Tensor, scale: float = 1.0) -> None:
        self._frequencies, self._scale = frequencies, scale

    @staticmethod
    def frequencies(size: int, theta: float) -> Tensor:
        """For rotating the first `size` dimensions of a head."""
        return 1 / theta ** (torch.arange(0, size, 2, dtype=torch.float32, device="cpu") / size)

    def __call__(self, x: Tensor, batch: Packed) -> Tensor:
        """x is [T, heads, D]."""
        cos, sin = batch.derived((self, x.dtype), lambda: self.tables(batch.positions, x.dtype))
        width = cos.shape[-1]
        if width < x.shape[-1]:
            return torch.cat([self(x[..., :width], batch), x[..., width:]], -1)
        return torch.addcmul(x * cos, x.roll(width // 2, -1), sin)

    def tables(self, positions: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Cosines and signed sines, [T, 1, 2F]. The angles are always formed in fp32."""
        angles = positions[:, None, None].float() * send(self._frequencies, positions.device)
        cos, sin = angles.cos() * self._scale, angles.sin() * self._scale
        return torch.cat([cos, cos], -1).to(dtype), torch.cat([-sin, sin], -1).to(dtype)
