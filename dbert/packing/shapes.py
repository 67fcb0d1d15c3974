"""Sizes every dimension of a batch: as small as it can be, or fixed for a whole run.

A CUDA graph replays one set of shapes. So each dimension gets a capacity, worked out from a sample of the data, and a
batch is padded to it with rows that weigh nothing.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

Capacities = Mapping[str, int]  # by the name of the dimension

_LEAST_WIDTH = 32
_WIDTH_ALIGNMENT = 8  # GPU attention copies a mask whose rows are not aligned
_MEMORY_ALIGNMENT = 16
_MEMORY_SLACK = 1.3  # with less, blocks of replies stay part empty because their memories are full
_SIGNIFICANT_BITS = 6  # of a number of blocks, which rounding then raises by 3% at most
_DEVIATIONS = 3.5  # above the mean: about one batch in 4,000 exceeds a capacity, and there are some twenty


class DoesNotFit(Exception):
    """A batch exceeds a capacity."""


class Shapes:
    """Sizes the dimensions of one batch, and records what each needed. One with no capacity gets what it needs."""

    def __init__(self, capacities: Capacities | None = None) -> None:
        self._capacities, self.are_fixed = capacities or {}, capacities is not None
        self.needed: dict[str, int] = {}

    def size(self, name: str, needed: int | np.integer) -> int:
        self.needed[name] = int(needed)
        if (size := self._capacities.get(name, int(needed))) < needed:
            raise DoesNotFit(f"{name}: {needed} of {size}")
        return size

    def blocks(self, stack: str, needed: int) -> int:
        """Sizes a number of blocks. With no capacity it is rounded up, since libraries plan each new shape afresh."""
        size = self.size(name := f"{stack}.blocks", needed)
        return size if name in self._capacities else aligned(size, 1 << max(0, size.bit_length() - _SIGNIFICANT_BITS))


def aligned(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def block_width(longest: int) -> int:
    return max(_LEAST_WIDTH, aligned(longest, _WIDTH_ALIGNMENT))


def memory_width(longest: int, mean_rows_a_block: float) -> int:
    return aligned(max(_LEAST_WIDTH, longest, math.ceil(_MEMORY_SLACK * mean_rows_a_block)), _MEMORY_ALIGNMENT)


def capacities_for(batches: Sequence[Callable[[Shapes], object]], limits: Mapping[str, int]) -> dict[str, int]:
    """Measures capacities that nearly every batch fits, on sample `batches`. No capacity exceeds its limit."""

    def measured(given: Capacities) -> dict[str, int]:
        sample = [Shapes(given) for _ in batches]
        for collate, shapes in zip(batches, sample, strict=True):
            collate(shapes)
        capacities = {name: _capacity([shapes.needed[name] for shapes in sample]) for name in sample[0].needed}
        return {name: min(capacity, limits.get(name, capacity)) for name, capacity in capacities.items()}

    # The number of blocks depends on their width, which follows from the other capacities.
    others = {name: capacity for name, capacity in measured({}).items() if not name.endswith(".blocks")}
    return measured(others) | others


def _capacity(needed: list[int]) -> int:
    return max(*needed, math.ceil(np.mean(needed) + _DEVIATIONS * np.std(needed)))
