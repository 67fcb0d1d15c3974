"""Streams this rank's part of each step from storage, a few steps ahead of training."""

import time
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice

import torch
from torch.profiler import record_function

from dbert.checkpoint.format import CorpusProgress
from dbert.data.order import part_of
from dbert.errors import UserError
from dbert.packing.batch import Counts
from dbert.packing.parcel import Parcel
from dbert.training.batches import Batches
from dbert.training.cluster.ranks import Ranks
from dbert.training.cluster.threads import use_one_openmp_thread
from dbert.training.settings.schedule import Schedule

_STEPS_AHEAD = 4


@dataclass(frozen=True)
class StepBatch:
    """Holds one step's data, as one rank sees it."""

    step: int
    parcels: list[Parcel]  # its micro-batches, of which it may have more or fewer than other ranks
    counts: Counts  # over all ranks
    drawn: dict[str, CorpusProgress]  # over all ranks, by the corpus's fingerprint
    seconds_waited: float


@dataclass(frozen=True)
class RankShare:
    """Holds what one rank has read for a step."""

    parcels: list[Parcel]
    drawn: list[CorpusProgress]  # from each corpus


class Loader:
    def __init__(self, batches: Batches, micro_batches: int, ranks: Ranks) -> None:
        self._batches, self._micro_batches, self._ranks = batches, micro_batches, ranks

    def batches(self, schedule: Schedule) -> Generator[StepBatch, None, None]:
        """Yields each step's data. The ranks add up a step's counts during the step before, so none waits here."""
        with ThreadPoolExecutor(_STEPS_AHEAD, "loader", initializer=use_one_openmp_thread) as pool:
            reads = (pool.submit(self.part, schedule, step) for step in schedule.steps)
            ahead = deque(islice(reads, _STEPS_AHEAD))
            reducing: deque[Callable[[int, float], StepBatch]] = deque()
            for step in schedule.steps:
                with record_function("fetch"):
                    asked_at = time.perf_counter()
                    while ahead and len(reducing) < 2:
                        reducing.append(self._start_all_reduce(ahead.popleft()))
                        ahead.extend(islice(reads, 1))
                    seconds_waited = time.perf_counter() - asked_at
                    batch = reducing.popleft()(step, seconds_waited)
                yield batch

    def part(self, schedule: Schedule, step: int) -> RankShare:
        """Reads this rank's packs of a step. In a short last step it keeps its places, having read them already."""
        mine = part_of(range(schedule.packs_a_step), self._ranks.index, self._ranks.count)
        positions = schedule.positions(step)
        batches, drawn = self._batches.draw(positions[mine.start : mine.stop], positions, self._micro_batches)
        if self._ranks.device.type != "cuda":
            return RankShare([Parcel.of(batch) for batch in batches], drawn)
        with torch.cuda.device(self._ranks.device):  # a new thread would otherwise start a context on the first GPU
            return RankShare([Parcel.of(batch, pinned=True) for batch in batches], drawn)

    def _start_all_reduce(self, read: Future[RankShare]) -> Callable[[int, float], StepBatch]:
        """Starts adding up a step's counts over the ranks, and returns a function that waits for the `StepBatch`.

        A read that failed on one rank fails on all, when its step has come.
        """
        corpora = self._batches.data.corpora
        try:
            part, failure = read.result(), None
        except UserError as error:
            part, failure = RankShare([], [CorpusProgress()] * len(corpora)), error
        counts = map(sum, zip(Counts(), *(parcel.batch.counts for parcel in part.parcels), strict=True))
        by_corpus = (count for drawn in part.drawn for count in (drawn.packs, drawn.samples))
        totals = self._ranks.start_all_reduce_sum([failure is not None, *by_corpus, *counts])

        def finish(step: int, seconds_waited: float) -> StepBatch:
            sums = map(int, totals())
            if next(sums):
                self._ranks.raise_on_all_ranks(failure)
            drawn = {corpus.fingerprint: CorpusProgress(packs=next(sums), samples=next(sums)) for corpus in corpora}
            return StepBatch(step, part.parcels, Counts(*sums), drawn, seconds_waited)

        return finish
