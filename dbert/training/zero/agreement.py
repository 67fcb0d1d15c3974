"""The test that a faster way to run the passes must pass at start-up."""

import torch
from torch import Tensor


def check_agreement(name: str, actual: Tensor, eager: Tensor, tolerance: float, least_norm: float = 0.0) -> None:
    """Raises unless a result differs from an eager pass's by at most that share of its norm, or of `least_norm`."""
    error, size = (float(torch.linalg.vector_norm(each, dtype=torch.float32)) for each in (actual - eager, eager))
    if not error <= tolerance * max(size, least_norm):
        raise ArithmeticError(f"{name} differs from an eager pass's by {error:.3g}, in a norm of {size:.3g}")
