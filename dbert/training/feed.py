"""Streams this rank's part of each step from storage, a few steps ahead of training."""

import time
from collections import deque
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from itertools import islice

import numpy as np
import torch
from torch.profiler import record_function

from dbert.batch import Batch, Counts
from dbert.data.collate import Views, collate
from dbert.data.corruption import Corruption
from dbert.data.order import SampleOrder, part_of
from dbert.data.pack import Flag, Pack
from dbert.data.samples import Samples
from dbert.data.split import Split
from dbert.model.config import DialogBertConfig
from dbert.training.ranks import Ranks
from dbert.training.schedule import Schedule

_STEPS_AHEAD = 4


@dataclass(frozen=True)
class Work:
    """One step, as one rank sees it."""

    step: int
    batches: list[Batch]  # may be fewer than the micro-batches that every rank must run
    counts: Counts  # over all ranks
    seconds_waited: float


class Feed:
    def __init__(self, split: Split, model: DialogBertConfig, seed: int, micro_batches: int, ranks: Ranks) -> None:
        self._split, self._model, self._seed = split, model, seed
        self._micro_batches, self._ranks = micro_batches, ranks
        self._order = SampleOrder(split.manifest, seed)
        tokenizer = split.tokenizer
        self._mask_turn = [tokenizer.cls_id, tokenizer.mask_id, tokenizer.sep_id]

    def work(self, schedule: Schedule) -> Generator[Work, None, None]:
        with ThreadPoolExecutor(_STEPS_AHEAD, "feed") as pool:
            reads = (pool.submit(self.batches, schedule.positions(step)) for step in schedule.steps)
            ahead = deque(islice(reads, _STEPS_AHEAD))
            for step in schedule.steps:
                asked_at = time.perf_counter()
                with record_function("fetch"), self._ranks.together():
                    batches = ahead.popleft().result()
                    seconds_waited = time.perf_counter() - asked_at
                ahead.extend(islice(reads, 1))
                yield Work(step, batches, self._add_up(batches), seconds_waited)

    def batches(self, step_positions: range) -> list[Batch]:
        mine = part_of(step_positions, self._ranks.index, self._ranks.count)
        packs = (pack for span in self._order.spans(mine) for pack in self._split.read(span))
        parts = (part_of(mine, index, self._micro_batches) for index in range(self._micro_batches))
        return [self._collate(list(islice(packs, len(positions))), positions) for positions in parts if positions]

    def filler(self) -> Batch:
        """The least batch that runs every layer, for a rank that has no packs left in a step."""
        flags = np.array([Flag.FIRST, Flag.REPLY, Flag.REPLY])
        pack = Pack(np.tile(self._mask_turn, len(flags)), np.full(len(flags), len(self._mask_turn)), flags)
        return self._collate([pack], range(1))

    def _collate(self, packs: list[Pack], positions: range) -> Batch:
        samples = Samples.of(packs, self._split.manifest.limits.context_turns)
        corruption = Corruption.draw(samples, self._seed, positions)
        views = Views(corruption, self._mask_turn, bool(self._model.mur_head), bool(self._model.duor_head))
        batch = collate(samples, views, token_turns=self._model.token_turns)
        if self._ranks.device.type != "cuda":
            return batch
        with torch.cuda.device(self._ranks.device):  # a new thread would otherwise start a context on the first GPU
            return batch.pin_memory()

    def _add_up(self, batches: list[Batch]) -> Counts:
        mine = [sum(column) for column in zip(astuple(Counts()), *(astuple(b.counts) for b in batches), strict=True)]
        return Counts(*map(int, self._ranks.add_up(mine)))
