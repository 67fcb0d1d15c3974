"""The test that a faster way to run the passes must pass at start-up."""

from collections.abc import Mapping

import torch
from torch import Tensor


def check_agreement(actual: Mapping[str, Tensor], eager: Mapping[str, Tensor], tolerance: float) -> None:
    """Raises unless each named result differs from an eager pass's by at most that share of its norm."""
    for name, expected in eager.items():
        error, size = (
            torch.linalg.vector_norm(each, dtype=torch.float32) for each in (actual[name] - expected, expected)
        )
        if not error <= tolerance * size:
            raise ArithmeticError(f"{name} differs from an eager pass's by {error / size:.2%}")
