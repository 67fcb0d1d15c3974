"""Dropout. On a CPU, torch draws its masks one number at a time, which takes several times as long as this."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_LEVELS = 1 << 16  # so a rate is met to within 0.00001


def has_own_masks(rows: Tensor) -> bool:
    """On a GPU, or compiled, torch's dropout is one fused kernel."""
    return rows.is_cpu and not torch.compiler.is_compiling()


def dropout(rows: Tensor, rate: float, add_to: Tensor | None = None) -> Tensor:
    if rate and has_own_masks(rows):
        mask = _scaled_mask(rows.numel(), rate).view(rows.shape).to(rows.dtype)
        return rows * mask if add_to is None else torch.addcmul(add_to, rows, mask)
    dropped = F.dropout(rows, rate)
    return dropped if add_to is None else add_to + dropped


def _scaled_mask(size: int, rate: float) -> Tensor:
    # Seeded from torch's generator, which `manual_seed` sets and activation checkpointing rewinds.
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-size // 4))
    is_kept = bits.view(np.uint16)[:size] >= round(rate * _LEVELS)
    return torch.from_numpy(is_kept.view(np.uint8)).float().mul_(1 / (1 - rate))
