"""Reads the packs at given positions of the sample order."""

import threading
from functools import lru_cache

from dbert.data.mixture import Mixture
from dbert.data.order import RangedRead, SampleOrder, ShuffleWindow
from dbert.packing.pack import Pack

# A rank's columns, and those of its negatives, may wrap around a row, and the steps ahead may be in the next window.
_READS_KEPT = 8


class PackReader:
    """Caches its latest reads of each corpus, since each serves all the steps of a window. Threads may share it."""

    def __init__(self, data: Mixture, seed: int, window: ShuffleWindow | None = None) -> None:
        self._corpora, self.order = data.corpora, SampleOrder(data, seed, window)
        self._lock = threading.Lock()
        self._caches = [lru_cache(_READS_KEPT)(lambda spans: (threading.Lock(), list[Pack]())) for _ in data.corpora]

    def at(self, positions: range) -> list[Pack]:
        """Returns the pack at each position."""
        found: dict[int, Pack] = {}
        for read in self.order.reads(positions):
            packs = self._packs_of(read)
            found |= {position: packs[pick] for position, pick in zip(read.positions, read.picks, strict=True)}
        return [found[position] for position in positions]

    def _packs_of(self, read: RangedRead) -> list[Pack]:
        """Returns the packs of a read. The first thread that wants them fetches them, and the others wait for it."""
        with self._lock:
            reading, packs = self._caches[read.corpus](read.spans)
        with reading:
            if not packs:
                packs += [pack for span in read.spans for pack in self._corpora[read.corpus].train.read(span)]
        return packs
