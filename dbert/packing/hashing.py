"""Hashes and searches arrays at NumPy's speed."""

from functools import cache

import numpy as np

from dbert.packing.indices import offsets_of, positions_in

_BASE = 0x9E3779B97F4A7C15
_FILTER_SIZE = 2**20


class RollingHash:
    """Hashes any span of some bytes in constant time. The same span has the same hash wherever it lies."""

    def __init__(self, content: bytes) -> None:
        powers, self._inverses = _powers(1 << len(content).bit_length())
        self._sums = np.cumsum(np.frombuffer(b"\0" + content, np.uint8) * powers[: len(content) + 1])

    def hash_spans(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Returns [spans] uint64: the hash of each `content[start:end]`."""
        return mix64((self._sums[ends] - self._sums[starts]) * self._inverses[starts])


@cache
def _powers(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the first `count` powers of the base and of its inverse, modulo 2^64."""
    return np.cumprod(np.full(count, _BASE, np.uint64)), np.cumprod(np.full(count, pow(_BASE, -1, 2**64), np.uint64))


def hash_runs(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Cuts `values` into consecutive runs of these lengths, and returns [runs] uint64: the hash of each."""
    weights = mix64(np.arange(1, lengths.max() + 1, dtype=np.uint64)) | np.uint64(1)
    return mix64(np.add.reduceat(values * weights[positions_in(lengths)], offsets_of(lengths)[:-1]))


def mix64(values: np.ndarray) -> np.ndarray:
    """Scrambles 64-bit values with the finalizer of SplitMix64."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def isin_sorted(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Returns `np.isin(values, known)` without copying or sorting `known`, which must be sorted already."""
    is_found = np.full(len(values), len(known) > 0)
    if len(known) < min(10 * len(values), _FILTER_SIZE // 4):  # a lookup takes a tenth of the time of a search
        (may_be_known := np.zeros(_FILTER_SIZE, bool))[known & (_FILTER_SIZE - 1)] = True
        is_found = may_be_known[values & (_FILTER_SIZE - 1)]
    is_found[is_found] = known[known.searchsorted(sought := values[is_found]) % max(len(known), 1)] == sought
    return is_found
