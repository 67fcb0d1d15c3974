"""Indices into sequences of unequal length that lie end to end."""

from collections.abc import Sequence, Sized

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Returns where each sequence starts, and where the last ends: [2, 3] gives [0, 2, 5]."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """Returns each row's position in its sequence: [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def mask_of(lengths: np.ndarray) -> np.ndarray:
    """Returns the mask of padded sequences: [2, 1] gives [[True, True], [True, False]]."""
    return np.arange(lengths.max()) < lengths[:, None]


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Concatenates ranges: the starts [5, 9] and the lengths [2, 3] give [5, 6, 9, 10, 11]."""
    return np.repeat(starts, lengths) + positions_in(lengths)


def lengths_of(sequences: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def starts_in_blocks(lengths: np.ndarray, blocks: np.ndarray, width: int) -> np.ndarray:
    """Returns each sequence's first row in the flattened blocks: [2, 3, 1], [1, 0, 1] and 4 give [4, 0, 6]."""
    order = np.argsort(blocks, kind="stable")
    rows_before_block = offsets_of(np.bincount(blocks, lengths).astype(np.int64))[blocks[order]]
    starts = np.empty_like(lengths)
    starts[order] = blocks[order] * width + offsets_of(lengths[order])[:-1] - rows_before_block
    return starts
