"""The sample order: which pack stands at each position. A pure function of the manifest, the seed and the window.

Each epoch permutes the shards, and epochs lie end to end. So a resumed run needs no loader state and replays nothing.

An epoch is then shuffled within windows. A window's packs fill a grid column by column, each column is shuffled, and
each row is a step. A rank takes the same columns of every row, on any world size, so one ranged read serves it for the
whole window, and holds no other rank's packs.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dbert.data.shard import Shard
from dbert.data.split import Span, SplitManifest, spans_in


@dataclass(frozen=True)
class Window:
    """The default shuffles nothing."""

    steps: int = 1
    packs_a_step: int = 1


@dataclass(frozen=True)
class Read:
    spans: tuple[Span, ...]
    picks: list[int]  # among their packs


class SampleOrder:
    # It shuffles by hashes, since NumPy and Python may change what their shuffles give from one version to the next.

    def __init__(self, manifest: SplitManifest, seed: int, window: Window | None = None) -> None:
        self._manifest, self._seed, self._window = manifest, seed, window or Window()
        self._shards_in = lru_cache(maxsize=2)(self._permuted_shards)
        self._grid_at = lru_cache(maxsize=2)(self._shuffled_grid)

    def reads(self, positions: range) -> Iterator[Read]:
        for epoch, places in _cut(positions, self._manifest.totals.packs):
            for stored, picks in self._stored_ranges(epoch, places):
                yield Read(tuple(spans_in(self._shards_in(epoch), stored)), picks)

    def _stored_ranges(self, epoch: int, places: range) -> Iterator[tuple[range, list[int]]]:
        """Ranges of the epoch's shards, laid end to end, and the packs in each that stand at these places."""
        if self._window.steps == 1:
            yield places, list(range(len(places)))
            return
        size = self._window.steps * self._window.packs_a_step
        for number, cells in _cut(places, size):
            starts, packs = self._grid_at(
                epoch, range(number * size, min((number + 1) * size, self._manifest.totals.packs))
            )
            for row, columns in _cut(cells, self._window.packs_a_step):
                first, stop = starts[columns.start], starts[columns.stop]
                picks = packs[starts[columns.start : columns.stop] + row] - first
                yield range(number * size + first, number * size + stop), picks.tolist()

    def _shuffled_grid(self, epoch: int, stored: range) -> tuple[np.ndarray, np.ndarray]:
        """Where each column starts, and the columns' packs end to end. An epoch's last window may be short."""
        columns = np.sort(np.arange(len(stored)) % self._window.packs_a_step)
        keys = hashlib.shake_128(f"{self._seed} {epoch} {stored.start}".encode()).digest(4 * len(stored))
        starts = np.searchsorted(columns, np.arange(self._window.packs_a_step + 1))
        return starts, np.lexsort((np.frombuffer(keys, "<u4"), columns))

    def _permuted_shards(self, epoch: int) -> list[Shard]:
        def place(shard: Shard) -> bytes:
            return hashlib.sha256(f"{self._seed} {epoch} {shard.name}".encode()).digest()

        return sorted(self._manifest.shards, key=place)


def _cut(whole: range, size: int) -> Iterator[tuple[int, range]]:
    """At each multiple of `size`: range(3, 9), 4 -> (0, range(3, 4)), (1, range(4)), (2, range(1))"""
    for number in range(whole.start // size, -(-whole.stop // size)) if whole else ():
        yield number, range(max(whole.start - number * size, 0), min(whole.stop - number * size, size))


def part_of(whole: range, index: int, parts: int) -> range:
    """One of `parts` contiguous parts, whose sizes differ by one at most."""
    return whole[index * len(whole) // parts : (index + 1) * len(whole) // parts]
