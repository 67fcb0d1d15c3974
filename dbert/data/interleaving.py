"""Assigns each position of the sample order to a corpus, so that each always has its share, to within a few packs.

The first corpus takes evenly spaced positions, as Bresenham's algorithm spaces a line's steps. The second does the same
among the positions that are left, and so on. It is all in integers, so every machine agrees.
"""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np


class Interleaving:
    def __init__(self, weights: Sequence[int]) -> None:
        self._fractions = [(weight, sum(weights[corpus:]) or 1) for corpus, weight in enumerate(weights)]

    def counts(self, stop: int) -> list[int]:
        """Returns how many of the positions before `stop` each corpus has."""
        counts = []
        for weight, total in self._fractions:
            counts.append((stop * weight + total // 2) // total)
            stop -= counts[-1]
        return counts

    def owners(self, positions: range) -> np.ndarray:
        """Returns [positions]: the index of the corpus at each position."""
        owners, left, start = np.empty(len(positions), int), np.arange(len(positions)), positions.start
        for corpus, (weight, total) in enumerate(self._fractions):
            before, carry = divmod(start * weight + total // 2, total)  # in Python's integers, which cannot overflow
            is_taken = np.diff((carry + weight * np.arange(len(left) + 1)) // total) > 0
            owners[left[is_taken]] = corpus
            left, start = left[~is_taken], start - before
        return owners

    def next_of(self, corpus: int, start: int) -> int:
        """Returns the corpus's first position from `start` on. The corpus's weight must be above 0."""
        stops = range(start + 1, 2**62)
        return start + bisect_right(stops, self.counts(start)[corpus], key=lambda stop: self.counts(stop)[corpus])
