"""Applies dropout, with masks of dbert's own on a CPU, where torch draws them one number at a time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.ops import dropout_mask


def has_own_masks(rows: Tensor) -> bool:
    """Says whether dbert draws the masks. On a GPU it does not, since torch's dropout is one fused kernel there."""
    return rows.is_cpu


def dropout(rows: Tensor, rate: float, add_to: Tensor | None = None) -> Tensor:
    if rate and has_own_masks(rows):
        # Seeded from torch's generator, which `manual_seed` sets and activation checkpointing rewinds.
        mask = dropout_mask(torch.randint(1 << 62, ()), rows.numel(), rate).view(rows.shape).to(rows.dtype)
        return rows * mask if add_to is None else torch.addcmul(add_to, rows, mask)
    dropped = F.dropout(rows, rate)
    return dropped if add_to is None else add_to + dropped
