"""Applies rotary positions (Su et al., 2021), so that a query's product with a key depends on their distance."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_BASE = 100  # the usual 10,000 suits thousands of positions, and a turn has dozens


@dataclass(frozen=True)
class Rotation:
    """Rotates each pair (i, i + half) of a head's elements. Both tensors are [blocks, width, 1, head size]."""

    cosines: Tensor
    sines: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_size: int, dtype: torch.dtype) -> Self:
        half = head_size // 2
        angles = positions[..., None, None] * _BASE ** -(torch.arange(half, device=positions.device) / half)
        cosines, sines = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1))

    def apply(self, heads: Tensor) -> Tensor:
        """Rotates queries or keys of shape [blocks, width, heads, head size]."""
        return torch.addcmul(heads * self.cosines, heads.roll(heads.shape[-1] // 2, -1), self.sines)
