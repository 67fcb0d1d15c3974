"""The packs at some positions of the sample order."""

import threading
from contextlib import AbstractContextManager
from functools import lru_cache

from dbert.data.order import SampleOrder, Window
from dbert.data.split import Span, Split
from dbert.packing.pack import Pack

_READS_KEPT = 6  # a rank's columns may wrap around a row, and the steps that are read ahead may be in the next window


class PackReader:
    """It keeps its latest reads, since each serves all the steps of a window. Threads may share it."""

    def __init__(self, split: Split, seed: int, window: Window | None = None) -> None:
        self._split, self._order = split, SampleOrder(split.manifest, seed, window)
        self._lock, self._shelf_for = threading.Lock(), lru_cache(_READS_KEPT)(_empty_shelf)

    def at(self, positions: range) -> list[Pack]:
        reads = ((self._packs_in(read.spans), read.picks) for read in self._order.reads(positions))
        return [packs[pick] for packs, picks in reads for pick in picks]

    def _packs_in(self, spans: tuple[Span, ...]) -> list[Pack]:
        """The first thread that wants them reads them, and the others wait for it."""
        with self._lock:
            reading, packs = self._shelf_for(spans)
        with reading:
            if not packs:
                packs += [pack for span in spans for pack in self._split.read(span)]
        return packs


def _empty_shelf(_spans: tuple[Span, ...]) -> tuple[AbstractContextManager[bool], list[Pack]]:
    return threading.Lock(), []
