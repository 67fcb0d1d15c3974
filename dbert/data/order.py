"""The sample order: which pack stands at each position. A pure function of the mixture, the seed and the window.

The corpora are interleaved, and each goes through its own epochs. Each of those permutes the shards, and epochs lie end
to end. So a resumed run needs no loader state and replays nothing.

The packs are then shuffled within windows. A window is a grid in which each row is a step. A corpus's packs fill its
cells column by column, and each column is shuffled. A rank takes the same columns of every row, on any world size, so
one ranged read of each corpus serves it for the whole window, and holds no other rank's packs.

A branch with another mix, window or seed lays out only the packs that its parent had not trained: see `Handover`.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from dbert.data.interleaving import Interleaving
from dbert.data.mixture import Mixture, Proportions, SizedCorpus
from dbert.data.shard import Shard
from dbert.data.split import Span, spans_in
from dbert.storage.manifest import FrozenModel


class OpenEpoch(FrozenModel):
    """The epoch of one corpus that a run has begun and not finished.

    Packs are numbered along the epoch's shards. A shuffled window trains some ahead of their turn, and so passes over
    others. Those take the next turns, after which each pack has its own turn again.
    """

    epoch: int
    seed: int  # which permuted its shards
    trained: int  # how many of its packs
    passed_over: list[int] = []  # noqa: RUF012 - rising

    def numbers(self, turns: np.ndarray) -> np.ndarray:
        """Returns the pack of each turn. No turn is below `trained`."""
        numbers, is_early = turns.copy(), turns < self.trained + len(self.passed_over)
        numbers[is_early] = [self.passed_over[turn - self.trained] for turn in turns[is_early]]
        return numbers


class Handover(FrozenModel):
    """Where one order ended and another took over, and what the first left unfinished."""

    position: int = 0
    epochs: dict[str, OpenEpoch] = {}  # noqa: RUF012 - by fingerprint, with corpora that are not trained at present


@dataclass(frozen=True)
class Window:
    """The default shuffles nothing."""

    steps: int = 1
    packs_a_step: int = 1
    handover: Handover = field(default_factory=Handover)  # the first window begins there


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
    turns: range  # in the epoch, before a window shuffles them
    positions: np.ndarray  # [packs], rising


@dataclass(frozen=True)
class _Shuffled:
    stretch: _Stretch
    columns: np.ndarray  # [packs], rising: the column that each of the stretch's turns goes to
    picks: np.ndarray  # [packs]: which of those turns stands at each of its positions


class PackOrder:
    """The part of the order that follows from the corpora's sizes alone."""

    # It shuffles by hashes, since NumPy and Python may change what their shuffles give from one version to the next.

    def __init__(self, data: Proportions[SizedCorpus], seed: int, window: Window | None = None) -> None:
        self._data, self._seed, self._window = data, seed, window or Window()
        self._first, self._interleaving = data.start.position, Interleaving(data.pack_weights)
        self._grid_at = lru_cache(maxsize=2)(self._shuffled_grid)

    def corpora_at(self, positions: range) -> np.ndarray:
        return self._interleaving.owners(self._since_start(positions))

    def next_of(self, corpus: int, position: int) -> int:
        """The corpus's first position from this one on."""
        return self._first + self._interleaving.next_of(corpus, position - self._first)

    def handover_at(self, position: int) -> Handover:
        """Returns what another order needs to finish each corpus's epoch, if this one stops before `position`."""
        ((window, _),) = self._windows(range(position, position + 1))
        grid = {(part.stretch.corpus, part.stretch.epoch): part for part in self._grid_at(window)}
        epochs, counts = dict(self._window.handover.epochs), self._interleaving.counts(position - self._first)
        for index, (corpus, count) in enumerate(zip(self._data.corpora, counts, strict=True)):
            epoch, trained = divmod(self._data.start.place_of(corpus) + count, corpus.totals.packs)
            before = self._open_epoch(index, epoch)
            turns = np.arange(trained, before.trained + len(before.passed_over))
            if self._window.steps > 1 and (part := grid.get((index, epoch))):
                in_window = part.stretch.turns.start + np.sort(part.picks[part.stretch.positions >= position])
                turns = np.concatenate([in_window, turns[len(in_window) :]])
            left = before.numbers(turns)
            passed_over = left[left < trained + np.arange(len(left))].tolist()
            epochs[corpus.fingerprint] = OpenEpoch(
                epoch=epoch, seed=before.seed, trained=trained, passed_over=passed_over
            )
        return Handover(position=position, epochs={key: each for key, each in epochs.items() if each.trained})

    def _open_epoch(self, corpus: int, epoch: int) -> OpenEpoch:
        """Returns the epoch as it stood when this order took over."""
        handed = self._window.handover.epochs.get(self._data.corpora[corpus].fingerprint)
        return handed if handed and handed.epoch == epoch else OpenEpoch(epoch=epoch, seed=self._seed, trained=0)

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
            for epoch, turns in _cut(range(place, place + len(left)), corpus.totals.packs):
                yield _Stretch(index, epoch, turns, left[: len(turns)])
                left = left[len(turns) :]

    def _shuffled_grid(self, window: range) -> list[_Shuffled]:
        grid = []
        for stretch in self._stretches(range(max(window.start, self._window.handover.position), window.stop)):
            columns = (stretch.positions - window.start) % self._window.packs_a_step
            by_column, picks = np.argsort(columns, kind="stable"), np.empty_like(columns)
            keys = hashlib.shake_128(f"{self._seed} {stretch.epoch} {stretch.turns.start}".encode())
            picks[by_column] = np.lexsort((np.frombuffer(keys.digest(4 * len(picks)), "<u4"), columns[by_column]))
            grid.append(_Shuffled(stretch, columns[by_column], picks))
        return grid


class SampleOrder(PackOrder):
    """Turns positions into ranged reads of the shards."""

    def __init__(self, data: Mixture, seed: int, window: Window | None = None) -> None:
        super().__init__(data, seed, window)
        self._corpora = data.corpora
        self._shards_in = lru_cache(maxsize=2 * len(data.corpora))(self._permuted_shards)

    def reads(self, positions: range) -> Iterator[Read]:
        if self._window.steps == 1:
            for stretch in self._stretches(positions):
                yield self._read(stretch, stretch.turns, np.arange(len(stretch.turns)), stretch.positions)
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
                        yield self._read(stretch, stretch.turns[first:stop], picks, stretch.positions[asked])

    def _read(self, stretch: _Stretch, turns: range, picks: np.ndarray, positions: np.ndarray) -> Read:
        """Just after a handover, a read includes packs that are trained already, which spares many small requests."""
        numbers = self._open_epoch(stretch.corpus, stretch.epoch).numbers(np.arange(turns.start, turns.stop))
        spans = spans_in(self._shards_in(stretch.corpus, stretch.epoch), range(numbers[0], numbers[-1] + 1))
        return Read(stretch.corpus, tuple(spans), (numbers[picks] - numbers[0]).tolist(), positions.tolist())

    def _permuted_shards(self, corpus: int, epoch: int) -> list[Shard]:
        seed = self._open_epoch(corpus, epoch).seed

        def place(shard: Shard) -> bytes:
            return hashlib.sha256(f"{seed} {epoch} {shard.name}".encode()).digest()

        return sorted(self._corpora[corpus].train.manifest.shards, key=place)


def _cut(whole: range, size: int) -> Iterator[tuple[int, range]]:
    """At each multiple of `size`: range(3, 9), 4 -> (0, range(3, 4)), (1, range(4)), (2, range(1))"""
    for number in range(whole.start // size, -(-whole.stop // size)) if whole else ():
        yield number, range(max(whole.start - number * size, 0), min(whole.stop - number * size, size))


def part_of(whole: range, index: int, parts: int) -> range:
    """One of `parts` contiguous parts, whose sizes differ by one at most."""
    return whole[index * len(whole) // parts : (index + 1) * len(whole) // parts]
