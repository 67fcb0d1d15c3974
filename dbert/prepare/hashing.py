"""Hashes of arrays, at NumPy's speed."""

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

    def of(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """[spans] uint64"""
        return mixed((self._sums[ends] - self._sums[starts]) * self._inverses[starts])


@cache
def _powers(count: int) -> tuple[np.ndarray, np.ndarray]:
    """The powers of the base and of its inverse, modulo 2^64."""
    return np.cumprod(np.full(count, _BASE, np.uint64)), np.cumprod(np.full(count, pow(_BASE, -1, 2**64), np.uint64))


def hash_runs(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[runs] uint64, of runs that lie end to end."""
    weights = mixed(np.arange(1, lengths.max() + 1, dtype=np.uint64)) | np.uint64(1)
    return mixed(np.add.reduceat(values * weights[positions_in(lengths)], offsets_of(lengths)[:-1]))


def mixed(values: np.ndarray) -> np.ndarray:
    """SplitMix64's last step."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def found_in(known: np.ndarray, values: np.ndarray) -> np.ndarray:
    """[values] bool. Unlike `np.isin`, it neither copies nor sorts `known`, which is sorted already."""
    is_found = np.full(len(values), len(known) > 0)
    if len(known) < min(10 * len(values), _FILTER_SIZE // 4):  # a lookup takes a tenth of the time of a search
        (may_be_known := np.zeros(_FILTER_SIZE, bool))[known & (_FILTER_SIZE - 1)] = True
        is_found = may_be_known[values & (_FILTER_SIZE - 1)]
    is_found[is_found] = known[known.searchsorted(sought := values[is_found]) % max(len(known), 1)] == sought
    return is_found
