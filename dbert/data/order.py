"""The sample order: which pack stands at each position. A pure function of the mixture, the seed and the window.

The corpora are interleaved, and each goes through its own epochs. Each of those permutes the shards, and epochs lie end
to end. So a resumed run needs no loader state and replays nothing.

The packs are then shuffled within windows. A window is a grid in which each row is a step. A corpus's packs fill its
cells column by column, and each column is shuffled. A rank takes the same columns of every row, on any world size, so
one ranged read of each corpus serves it for the whole window, and holds no other rank's packs.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from dbert.data.interleaving import Interleaving
from dbert.data.mixture import Mixture
from dbert.data.shard import Shard
from dbert.data.split import Span, spans_in


@dataclass(frozen=True)
class Window:
    """The default shuffles nothing."""

    steps: int = 1
    packs_a_step: int = 1


@dataclass(frozen=True)
class Read:
    corpus: int
    spans: tuple[Span, ...]
    picks: list[int]  # among their packs
    positions: list[int]  # of each pick


@dataclass(frozen=True)
class _Stretch:
    """What some positions take from one epoch of one corpus."""

    corpus: int
    epoch: int
    stored: range  # in the epoch's shards, laid end to end
    positions: np.ndarray  # [packs], rising


@dataclass(frozen=True)
class _Shuffled:
    stretch: _Stretch
    columns: np.ndarray  # [packs], rising: the column that each stored pack goes to
    picks: np.ndarray  # [packs]: the stored pack at each of the stretch's positions


class SampleOrder:
    # It shuffles by hashes, since NumPy and Python may change what their shuffles give from one version to the next.

    def __init__(self, data: Mixture, seed: int, window: Window | None = None) -> None:
        self._data, self._seed, self._window = data, seed, window or Window()
        self._first, self._interleaving = data.start.position, Interleaving(data.pack_weights)
        self._shards_in = lru_cache(maxsize=2 * len(data.corpora))(self._permuted_shards)
        self._grid_at = lru_cache(maxsize=2)(self._shuffled_grid)

    def reads(self, positions: range) -> Iterator[Read]:
        if self._window.steps == 1:
            for stretch in self._stretches(positions):
                yield self._read(stretch, stretch.stored, np.arange(len(stretch.stored)), stretch.positions)
            return
        for window, cells in self._windows(positions):
            for row, columns in _cut(cells, self._window.packs_a_step):
                row_start = window.start + row * self._window.packs_a_step
                for part in self._grid_at(window):
                    stretch, (first, stop) = part.stretch, part.columns.searchsorted([columns.start, columns.stop])
                    asked = slice(
                        *stretch.positions.searchsorted([row_start + columns.start, row_start + columns.stop])
                    )
                    if len(picks := part.picks[asked] - first):
                        yield self._read(stretch, stretch.stored[first:stop], picks, stretch.positions[asked])

    def corpora_at(self, positions: range) -> np.ndarray:
        return self._interleaving.owners(self._since_start(positions))

    def next_of(self, corpus: int, position: int) -> int:
        """The corpus's first position from this one on."""
        return self._first + self._interleaving.next_of(corpus, position - self._first)

    def _since_start(self, positions: range) -> range:
        return range(positions.start - self._first, positions.stop - self._first)

    def _windows(self, positions: range) -> Iterator[tuple[range, range]]:
        """Each window's positions, and which of its cells are asked for. An epoch's last window may be short."""
        size, packs = self._window.steps * self._window.packs_a_step, self._data.totals.packs
        for epoch, places in _cut(self._since_start(positions), packs):
            start = self._first + epoch * packs
            for number, cells in _cut(places, size):
                yield range(start, start + packs)[number * size : (number + 1) * size], cells

    def _stretches(self, positions: range) -> Iterator[_Stretch]:
        owners, counts = self.corpora_at(positions), self._interleaving.counts(self._since_start(positions).start)
        for index, (corpus, count) in enumerate(zip(self._data.corpora, counts, strict=True)):
            left = positions.start + np.flatnonzero(owners == index)
            place = self._data.start.place_of(corpus) + count
            for epoch, stored in _cut(range(place, place + len(left)), corpus.totals.packs):
                yield _Stretch(index, epoch, stored, left[: len(stored)])
                left = left[len(stored) :]

    def _shuffled_grid(self, window: range) -> list[_Shuffled]:
        grid = []
        for stretch in self._stretches(window):
            columns = (stretch.positions - window.start) % self._window.packs_a_step
            by_column, picks = np.argsort(columns, kind="stable"), np.empty_like(columns)
            keys = hashlib.shake_128(f"{self._seed} {stretch.epoch} {stretch.stored.start}".encode())
            picks[by_column] = np.lexsort((np.frombuffer(keys.digest(4 * len(picks)), "<u4"), columns[by_column]))
            grid.append(_Shuffled(stretch, columns[by_column], picks))
        return grid

    def _read(self, stretch: _Stretch, stored: range, picks: np.ndarray, positions: np.ndarray) -> Read:
        spans = tuple(spans_in(self._shards_in(stretch.corpus, stretch.epoch), stored))
        return Read(stretch.corpus, spans, picks.tolist(), positions.tolist())

    def _permuted_shards(self, corpus: int, epoch: int) -> list[Shard]:
        def place(shard: Shard) -> bytes:
            return hashlib.sha256(f"{self._seed} {epoch} {shard.name}".encode()).digest()

        return sorted(self._data.corpora[corpus].train.manifest.shards, key=place)


def _cut(whole: range, size: int) -> Iterator[tuple[int, range]]:
    """At each multiple of `size`: range(3, 9), 4 -> (0, range(3, 4)), (1, range(4)), (2, range(1))"""
    for number in range(whole.start // size, -(-whole.stop // size)) if whole else ():
        yield number, range(max(whole.start - number * size, 0), min(whole.stop - number * size, size))


def part_of(whole: range, index: int, parts: int) -> range:
    """One of `parts` contiguous parts, whose sizes differ by one at most."""
    return whole[index * len(whole) // parts : (index + 1) * len(whole) // parts]
