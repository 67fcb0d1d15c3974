"""Fits the scaling law of Hoffmann et al. (2022), with repeated tokens discounted as by Muennighoff et al. (2023)."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.optimize import least_squares

from dbert.training.settings.scale import Scale

FEWEST_RUNGS = 7  # one more than the law has constants
_MILLION = 1e6
_BOUNDS = ([0, 0, 0, 0, 0, 0.01], [np.inf, np.inf, 1, np.inf, 1, 100])


@dataclass(frozen=True)
class Law:
    """Gives the loss as E + A / N^alpha + B / D^beta, with N parameters and D effective tokens, both in millions."""

    e: float
    a: float
    alpha: float
    b: float
    beta: float
    repeats_worth: float  # R*: endless repeats are worth so many times the distinct tokens

    @classmethod
    def fit(cls, scales: Sequence[Scale], losses: Sequence[float]) -> Self:
        """Minimises the squared errors from several starts, since the problem is not convex."""

        def errors(constants: np.ndarray) -> np.ndarray:
            law = cls(*constants)
            return np.array([law.loss(scale) for scale in scales]) - losses

        least = min(losses)
        starts = product([0.1 * least, 0.7 * least], [0.1], [0.1, 0.5], [0.3 * least], [0.1, 0.5], [1, 10])
        best = min((least_squares(errors, start, bounds=_BOUNDS) for start in starts), key=lambda fit: fit.cost)
        return cls(*map(float, best.x))

    def effective_tokens(self, scale: Scale) -> float:
        return scale.distinct_tokens * (1 - self.repeats_worth * np.expm1((1 - scale.passes) / self.repeats_worth))

    def loss(self, scale: Scale) -> float:
        parameters, tokens = scale.parameters / _MILLION, self.effective_tokens(scale) / _MILLION
        return self.e + self.a / parameters**self.alpha + self.b / tokens**self.beta

    def __str__(self) -> str:
        return (
            f"loss = {self.e:.3f} + {self.a:.3f} / N^{self.alpha:.3f} + {self.b:.3f} / D^{self.beta:.3f}, with N "
            "parameters and D effective tokens, in millions. "
            f"Endless repeats add as much as {self.repeats_worth:.2f} times the distinct tokens."
        )
