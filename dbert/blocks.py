"""Bin packing: which short sequences share a block of rows.

A block for each sequence would be more than half padding, and attention kernels are slow on blocks so small.
"""

import numpy as np

from dbert.indices import offsets_of

_LEAST_WIDTH = 32
_ALIGNMENT = 8  # GPU attention copies a mask whose rows are not aligned
_SIGNIFICANT_BITS = 6  # of a number of blocks, which rounding then raises by 3% at most


def aligned(width: int) -> int:
    return -(-width // _ALIGNMENT) * _ALIGNMENT


def block_width(lengths: np.ndarray) -> int:
    return max(_LEAST_WIDTH, aligned(int(lengths.max())))


def rounded_up(blocks: int) -> int:
    """To one of a few sizes, since matrix and attention libraries set each new shape up afresh."""
    step = 1 << max(0, blocks.bit_length() - _SIGNIFICANT_BITS)
    return -(-blocks // step) * step


def choose_blocks(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each sequence's block, by first-fit decreasing.

    It fills one block, and repeats that mix of lengths while they last, so its Python loops do not grow with the batch.
    """
    by_length, counts = np.argsort(lengths, kind="stable"), np.bincount(lengths)
    ends = offsets_of(counts)[1:].tolist()
    left = {length: count for length, count in reversed(list(enumerate(counts.tolist()))) if count}
    blocks, filled = np.empty_like(lengths), 0
    while left:
        mix = _longest_that_fit(left, width)
        repeats = min(left[length] // uses for length, uses in mix.items())
        for length, uses in mix.items():
            first = ends[length] - left[length]
            blocks[by_length[first : first + repeats * uses]] = filled + np.arange(repeats * uses) // uses
            left[length] -= repeats * uses
            if not left[length]:
                del left[length]
        filled += repeats
    return blocks


def _longest_that_fit(counts: dict[int, int], room: int) -> dict[int, int]:
    mix = {}
    for length, count in counts.items():
        if length <= room:
            mix[length] = min(count, room // length)
            room -= mix[length] * length
    return mix
