"""Streams this rank's part of each step from storage, a few steps ahead of training."""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import torch
from torch.profiler import record_function

from dbert.data.order import part_of
from dbert.errors import UserError
from dbert.packing.batch import Counts
from dbert.packing.parcel import Parcel
from dbert.training.batches import Batches
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.schedule import Schedule

_STEPS_AHEAD = 4


@dataclass(frozen=True)
class StepBatch:
    """One step, as one rank sees it."""

    step: int
    parcels: list[Parcel]  # its micro-batches, of which it may have more or fewer than other ranks
    counts: Counts  # over all ranks
    seconds_waited: float


class Loader:
    def __init__(self, batches: Batches, micro_batches: int, ranks: Ranks) -> None:
        self._batches, self._micro_batches, self._ranks = batches, micro_batches, ranks

    def batches(self, schedule: Schedule) -> Generator[StepBatch, None, None]:
        """The ranks add up a step's counts during the step before it, so none waits for the others here."""
        with ThreadPoolExecutor(_STEPS_AHEAD, "loader") as pool:
            reads = (pool.submit(self.parcels, schedule, step) for step in schedule.steps)
            ahead = deque(islice(reads, _STEPS_AHEAD))
            announced: deque[Callable[[], tuple[list[Parcel], Counts]]] = deque()
            for step in schedule.steps:
                with record_function("fetch"):
                    asked_at = time.perf_counter()
                    while ahead and len(announced) < 2:
                        announced.append(self._announce(ahead.popleft()))
                        ahead.extend(islice(reads, 1))
                    seconds_waited = time.perf_counter() - asked_at
                    parcels, counts = announced.popleft()()
                yield StepBatch(step, parcels, counts, seconds_waited)

    def parcels(self, schedule: Schedule, step: int) -> list[Parcel]:
        """A rank keeps its places in a last step that is cut short, since it has read those packs already."""
        mine = part_of(range(schedule.packs_a_step), self._ranks.index, self._ranks.count)
        batches = self._batches.at(schedule.positions(step)[mine.start : mine.stop], self._micro_batches)
        if self._ranks.device.type != "cuda":
            return [Parcel.of(batch) for batch in batches]
        with torch.cuda.device(self._ranks.device):  # a new thread would otherwise start a context on the first GPU
            return [Parcel.of(batch, pinned=True) for batch in batches]

    def _announce(self, read: Future[list[Parcel]]) -> Callable[[], tuple[list[Parcel], Counts]]:
        """A read that failed on one rank fails on all, when its step has come."""
        try:
            parcels, failure = read.result(), None
        except UserError as error:
            parcels, failure = [], error
        mine = map(sum, zip(Counts(), *(parcel.batch.counts for parcel in parcels), strict=True))
        totals = self._ranks.begin_adding_up([failure is not None, *mine])

        def agreed() -> tuple[list[Parcel], Counts]:
            failures, *counts = map(int, totals())
            if failures:
                self._ranks.fail_together(failure)
            return parcels, Counts(*counts)

        return agreed
