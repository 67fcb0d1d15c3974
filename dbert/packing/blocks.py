"""Decides, by bin packing, which short sequences share a block of rows.

A block for each sequence would be more than half padding, and attention kernels are slow on blocks so small.
"""

import math

import numpy as np

from dbert.packing.indices import offsets_of


def choose_blocks(lengths: np.ndarray, width: int) -> np.ndarray:
    """Returns each sequence's block, chosen by first-fit decreasing.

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


def choose_paired_blocks(lengths: np.ndarray, width: int, memories: np.ndarray, memory_width: int) -> np.ndarray:
    """Returns each reply's block, such that its memory also fits in the memory block of the same number.

    The longest replies go first. Of those of one length, the longest memories go to the blocks with most room for them.
    """
    blocks, by_memory = np.empty_like(lengths), np.argsort(-memories, kind="stable")
    room, memory_room = np.empty((2, 0), np.int64)
    for length in np.unique(lengths)[::-1]:
        waiting = by_memory[lengths[by_memory] == length]
        while len(waiting):
            candidates = np.flatnonzero((room >= length) & (memory_room >= memories[waiting[-1]]))
            if not len(candidates):
                new = math.ceil(max(len(waiting) / (width // length), memories[waiting].sum() / memory_width))
                room, memory_room = np.append(room, [width] * new), np.append(memory_room, [memory_width] * new)
                continue
            candidates = candidates[np.argsort(-memory_room[candidates], kind="stable")]
            is_placed = _takes_the_next_room(memories[waiting], memory_room[candidates])
            placed, waiting = waiting[is_placed], waiting[~is_placed]
            blocks[placed] = candidates[: len(placed)]
            room[blocks[placed]] -= length
            memory_room[blocks[placed]] -= memories[placed]
    return blocks


def _takes_the_next_room(sizes: np.ndarray, rooms: np.ndarray) -> np.ndarray:
    """Says which sizes are placed, if each in turn takes the largest room left that it fits. Both are descending."""
    large_enough, tried = np.searchsorted(-rooms, -sizes, "right"), np.arange(1, len(sizes) + 1)
    taken = tried + np.minimum.accumulate(np.minimum(large_enough - tried, 0))
    return np.diff(taken, prepend=0) > 0
