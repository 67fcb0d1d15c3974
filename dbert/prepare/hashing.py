"""Hashes of arrays, at NumPy's speed."""

import numpy as np

from dbert.packing.indices import offsets_of, positions_in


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
    return known[known.searchsorted(values) % len(known)] == values if len(known) else np.zeros(len(values), bool)
