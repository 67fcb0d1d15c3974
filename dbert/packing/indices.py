"""Indices into sequences of unequal length that lie end to end."""

from collections.abc import Sequence, Sized

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 2, 5]"""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def mask_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 1] -> [[True, True], [True, False]]"""
    return np.arange(lengths.max()) < lengths[:, None]


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[5, 9], [2, 3] -> [5, 6, 9, 10, 11]"""
    return np.repeat(starts, lengths) + positions_in(lengths)


def lengths_of(sequences: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def starts_in_blocks(lengths: np.ndarray, blocks: np.ndarray, width: int) -> np.ndarray:
    """[2, 3, 1], [1, 0, 1], 4 -> [4, 0, 6]"""
    order = np.argsort(blocks, kind="stable")
    rows_before_block = offsets_of(np.bincount(blocks, lengths).astype(np.int64))[blocks[order]]
    starts = np.empty_like(lengths)
    starts[order] = blocks[order] * width + offsets_of(lengths[order])[:-1] - rows_before_block
    return starts
