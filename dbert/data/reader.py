"""The packs at some positions of the sample order."""

import threading
from contextlib import AbstractContextManager
from functools import lru_cache

from dbert.data.mixture import Mixture
from dbert.data.order import Read, SampleOrder, Window
from dbert.data.split import Span
from dbert.packing.pack import Pack

_READS_KEPT = 6  # a rank's columns may wrap around a row, and the steps that are read ahead may be in the next window


class PackReader:
    """It keeps its latest reads of each corpus, since each serves all the steps of a window. Threads may share it."""

    def __init__(self, data: Mixture, seed: int, window: Window | None = None) -> None:
        self._corpora, self.order = data.corpora, SampleOrder(data, seed, window)
        self._lock, self._shelves = threading.Lock(), [lru_cache(_READS_KEPT)(_empty_shelf) for _ in data.corpora]

    def at(self, positions: range) -> list[Pack]:
        found: dict[int, Pack] = {}
        for read in self.order.reads(positions):
            packs = self._packs_of(read)
            found |= {position: packs[pick] for position, pick in zip(read.positions, read.picks, strict=True)}
        return [found[position] for position in positions]

    def _packs_of(self, read: Read) -> list[Pack]:
        """The first thread that wants them reads them, and the others wait for it."""
        with self._lock:
            reading, packs = self._shelves[read.corpus](read.spans)
        with reading:
            if not packs:
                packs += [pack for span in read.spans for pack in self._corpora[read.corpus].train.read(span)]
        return packs


def _empty_shelf(_spans: tuple[Span, ...]) -> tuple[AbstractContextManager[bool], list[Pack]]:
    return threading.Lock(), []
