"""Fits the scaling law of Kaplan et al. (2020), with repeated tokens discounted as by Muennighoff et al. (2023).

In this law, parameters pay more on more data. The rungs show the same, which a sum of a term for each cannot express.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.optimize import least_squares

from dbert.training.settings.scale import Scale

FEWEST_RUNGS = 7  # two more than the law has constants
_MILLION = 1e6
_BOUNDS = ([0, 0, 0, 0, 0.01], [np.inf, np.inf, 2, 1, 100])


@dataclass(frozen=True)
class Law:
    """Gives the loss as C (A / N^alpha + 1 / D)^beta, with N parameters and D effective tokens, both in millions."""

    c: float
    a: float
    alpha: float
    beta: float
    repeats_worth: float  # R*: endless repeats are worth so many times the distinct tokens

    @classmethod
    def fit(cls, scales: Sequence[Scale], losses: Sequence[float]) -> Self:
        """Minimises the squared errors from several starts, since the problem is not convex."""

        def errors(constants: np.ndarray) -> np.ndarray:
            law = cls(*constants)
            return np.array([law.loss(scale) for scale in scales]) - losses

        starts = product([min(losses)], [0.01, 1], [0.3, 1], [0.1], [1, 10])
        best = min((least_squares(errors, start, bounds=_BOUNDS) for start in starts), key=lambda fit: fit.cost)
        return cls(*map(float, best.x))

    def effective_tokens(self, scale: Scale) -> float:
        return scale.distinct_tokens * (1 - self.repeats_worth * np.expm1((1 - scale.passes) / self.repeats_worth))

    def loss(self, scale: Scale) -> float:
        parameters, tokens = scale.parameters / _MILLION, self.effective_tokens(scale) / _MILLION
        return self.c * (self.a / parameters**self.alpha + 1 / tokens) ** self.beta

    def __str__(self) -> str:
        return (
            f"loss = {self.c:.3f} x ({self.a:.3f} / N^{self.alpha:.3f} + 1 / D)^{self.beta:.3f}, with N "
            "parameters and D effective tokens, in millions. "
            f"Endless repeats add as much as {self.repeats_worth:.2f} times the distinct tokens."
        )
