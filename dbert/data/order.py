"""Defines the sample order: the pack at each position, as a pure function of the mixture, the seed and the window.

The corpora are interleaved, and each goes through its own epochs. Each of those permutes the shards, and epochs lie end
to end. So a resumed run needs no loader state and replays nothing.

The packs are then shuffled within windows. A window is a grid in which each row is a step. A corpus's packs fill its
cells column by column, and each column is shuffled. A rank takes the same columns of every row, on any world size, so
one ranged read of each corpus serves it for the whole window, and holds only the packs that it needs.
Shuffles sort by hashes, since NumPy and Python may change what their own shuffles give from one version to the next.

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
    """Records an epoch of one corpus that a run has begun and not finished.

    Packs are numbered along the epoch's shards, and pack n normally takes slot n. A shuffled window trains some packs
    early, and so passes over others. These take the next slots, after which each pack has its own slot again.
    """

    epoch: int
    seed: int  # the seed that permuted its shards
    trained: int  # the number of its packs that were trained
    passed_over: list[int] = []  # noqa: RUF012 - pack numbers, ascending

    def numbers(self, slots: np.ndarray) -> np.ndarray:
        """Returns the number of the pack in each slot. No slot may be below `trained`."""
        numbers, is_early = slots.copy(), slots < self.trained + len(self.passed_over)
        numbers[is_early] = [self.passed_over[slot - self.trained] for slot in slots[is_early]]
        return numbers


class Handover(FrozenModel):
    """Records the position at which one order took over from another, and the epochs that were left unfinished."""

    position: int = 0
    epochs: dict[str, OpenEpoch] = {}  # noqa: RUF012 - by fingerprint, with corpora that are not trained at present


@dataclass(frozen=True)
class ShuffleWindow:
    """Gives the shape of the grid within which packs are shuffled. The default shuffles nothing."""

    steps: int = 1
    packs_a_step: int = 1
    handover: Handover = field(default_factory=Handover)  # where the first window begins


@dataclass(frozen=True)
class RangedRead:
    corpus: int
    spans: tuple[Span, ...]
    picks: list[int]  # indices among the packs of `spans`
    positions: list[int]  # each pick's position in the sample order


@dataclass(frozen=True)
class _Segment:
    """Holds the slots that a range of positions takes from one epoch of one corpus."""

    corpus: int
    epoch: int
    slots: range  # in the epoch, before a window shuffles them
    positions: np.ndarray  # [packs], ascending


@dataclass(frozen=True)
class _ShuffledSegment:
    segment: _Segment
    columns: np.ndarray  # [packs], ascending: the column that each of the segment's slots goes to
    picks: np.ndarray  # [packs]: which of those slots stands at each of its positions


class PackOrder:
    """Computes the part of the sample order that follows from the corpora's sizes alone."""

    def __init__(self, data: Proportions[SizedCorpus], seed: int, window: ShuffleWindow | None = None) -> None:
        self._data, self._seed, self._window = data, seed, window or ShuffleWindow()
        self._first, self._interleaving = data.start.position, Interleaving(data.pack_weights)
        self._grid_at = lru_cache(maxsize=2)(self._shuffled_grid)

    def corpora_at(self, positions: range) -> np.ndarray:
        """Returns [positions]: the index of the corpus at each position."""
        return self._interleaving.owners(self._relative_to_start(positions))

    def next_of(self, corpus: int, position: int) -> int:
        """Returns the corpus's first position from `position` on."""
        return self._first + self._interleaving.next_of(corpus, position - self._first)

    def handover_at(self, position: int) -> Handover:
        """Returns what another order needs to finish each corpus's epoch, if this one stops before `position`."""
        ((window, _),) = self._windows(range(position, position + 1))
        grid = {(part.segment.corpus, part.segment.epoch): part for part in self._grid_at(window)}
        epochs, counts = dict(self._window.handover.epochs), self._interleaving.counts(position - self._first)
        for index, (corpus, count) in enumerate(zip(self._data.corpora, counts, strict=True)):
            epoch, trained = divmod(self._data.start.place_of(corpus) + count, corpus.totals.packs)
            before = self._open_epoch(index, epoch)
            slots = np.arange(trained, before.trained + len(before.passed_over))
            if self._window.steps > 1 and (part := grid.get((index, epoch))):
                in_window = part.segment.slots.start + np.sort(part.picks[part.segment.positions >= position])
                slots = np.concatenate([in_window, slots[len(in_window) :]])
            left = before.numbers(slots)
            passed_over = left[left < trained + np.arange(len(left))].tolist()
            epochs[corpus.fingerprint] = before.model_copy(update={"trained": trained, "passed_over": passed_over})
        return Handover(position=position, epochs={key: each for key, each in epochs.items() if each.trained})

    def _open_epoch(self, corpus: int, epoch: int) -> OpenEpoch:
        """Returns the epoch as it stood when this order took over."""
        handed = self._window.handover.epochs.get(self._data.corpora[corpus].fingerprint)
        return handed if handed and handed.epoch == epoch else OpenEpoch(epoch=epoch, seed=self._seed, trained=0)

    def _relative_to_start(self, positions: range) -> range:
        return range(positions.start - self._first, positions.stop - self._first)

    def _windows(self, positions: range) -> Iterator[tuple[range, range]]:
        """Yields the positions of each window, with its cells that are in `positions`. An epoch's last may be short."""
        size, packs = self._window.steps * self._window.packs_a_step, self._data.totals.packs
        for epoch, places in _split_at_multiples(self._relative_to_start(positions), packs):
            start = self._first + epoch * packs
            for number, cells in _split_at_multiples(places, size):
                yield range(start, start + packs)[number * size : (number + 1) * size], cells

    def _segments(self, positions: range) -> Iterator[_Segment]:
        owners, counts = self.corpora_at(positions), self._interleaving.counts(self._relative_to_start(positions).start)
        for index, (corpus, count) in enumerate(zip(self._data.corpora, counts, strict=True)):
            left = positions.start + np.flatnonzero(owners == index)
            place = self._data.start.place_of(corpus) + count
            for epoch, slots in _split_at_multiples(range(place, place + len(left)), corpus.totals.packs):
                yield _Segment(index, epoch, slots, left[: len(slots)])
                left = left[len(slots) :]

    def _shuffled_grid(self, window: range) -> list[_ShuffledSegment]:
        grid = []
        for segment in self._segments(range(max(window.start, self._window.handover.position), window.stop)):
            columns = (segment.positions - window.start) % self._window.packs_a_step
            by_column, picks = np.argsort(columns, kind="stable"), np.empty_like(columns)
            keys = hashlib.shake_128(f"{self._seed} {segment.epoch} {segment.slots.start}".encode())
            picks[by_column] = np.lexsort((np.frombuffer(keys.digest(4 * len(picks)), "<u4"), columns[by_column]))
            grid.append(_ShuffledSegment(segment, columns[by_column], picks))
        return grid


class SampleOrder(PackOrder):
    """Turns positions into ranged reads of the shards."""

    def __init__(self, data: Mixture, seed: int, window: ShuffleWindow | None = None) -> None:
        super().__init__(data, seed, window)
        self._corpora = data.corpora
        self._shards_in = lru_cache(maxsize=2 * len(data.corpora))(self._permuted_shards)

    def reads(self, positions: range) -> Iterator[RangedRead]:
        if self._window.steps == 1:
            for segment in self._segments(positions):
                yield self._ranged_read(segment, segment.slots, np.arange(len(segment.slots)), segment.positions)
            return
        for window, cells in self._windows(positions):
            for row, columns in _split_at_multiples(cells, self._window.packs_a_step):
                row_start = window.start + row * self._window.packs_a_step
                bounds = np.array([columns.start, columns.stop])
                for part in self._grid_at(window):
                    segment, (first, stop) = part.segment, part.columns.searchsorted(bounds)
                    asked = slice(*segment.positions.searchsorted(row_start + bounds))
                    if len(picks := part.picks[asked] - first):
                        yield self._ranged_read(segment, segment.slots[first:stop], picks, segment.positions[asked])

    def _ranged_read(self, segment: _Segment, slots: range, picks: np.ndarray, positions: np.ndarray) -> RangedRead:
        """Builds the read of these slots. After a handover it may span trained packs, to spare many small requests."""
        numbers = self._open_epoch(segment.corpus, segment.epoch).numbers(np.arange(slots.start, slots.stop))
        spans = spans_in(self._shards_in(segment.corpus, segment.epoch), range(numbers[0], numbers[-1] + 1))
        return RangedRead(segment.corpus, tuple(spans), (numbers[picks] - numbers[0]).tolist(), positions.tolist())

    def _permuted_shards(self, corpus: int, epoch: int) -> list[Shard]:
        seed = self._open_epoch(corpus, epoch).seed

        def sort_key(shard: Shard) -> bytes:
            return hashlib.sha256(f"{seed} {epoch} {shard.name}".encode()).digest()

        return sorted(self._corpora[corpus].train.manifest.shards, key=sort_key)


def _split_at_multiples(whole: range, size: int) -> Iterator[tuple[int, range]]:
    """Yields each block's number and its part of `whole`: range(3, 7), 4 -> (0, range(3, 4)), (1, range(0, 3))."""
    for number in range(whole.start // size, -(-whole.stop // size)) if whole else ():
        yield number, range(max(whole.start - number * size, 0), min(whole.stop - number * size, size))


def part_of(whole: range, index: int, parts: int) -> range:
    """Returns part `index` of `whole`, cut into contiguous `parts` whose sizes differ by one at most."""
    return whole[index * len(whole) // parts : (index + 1) * len(whole) // parts]
