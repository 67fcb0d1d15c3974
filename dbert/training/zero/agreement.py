"""Compares the results of compiled layers or a CUDA graph with eager ones, at start-up."""

import torch
from torch import Tensor


def check_agreement(name: str, actual: Tensor, eager: Tensor, tolerance: float, min_norm: float = 0.0) -> None:
    """Raises if the norm of `actual - eager` exceeds `tolerance` times the larger of `eager`'s norm and `min_norm`."""
    error, size = (float(torch.linalg.vector_norm(each, dtype=torch.float32)) for each in (actual - eager, eager))
    if not error <= tolerance * max(size, min_norm):
        raise ArithmeticError(f"{name} differs from an eager pass's by {error:.3g}, in a norm of {size:.3g}")
