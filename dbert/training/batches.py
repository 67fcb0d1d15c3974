"""Reads and collates the micro-batches at positions of the sample order, and measures their capacities."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dbert.checkpoint.format import CorpusProgress
from dbert.data.mixture import Mixture
from dbert.data.order import ShuffleWindow, part_of
from dbert.data.reader import PackReader
from dbert.model.config import DialogBertConfig
from dbert.model.objectives import OBJECTIVES
from dbert.packing.batch import Batch
from dbert.packing.collate import Views, collate, longest_sequences
from dbert.packing.corruption import Corruption
from dbert.packing.pack import Flag, Pack
from dbert.packing.samples import Samples
from dbert.packing.shapes import Capacities, DoesNotFit, Shapes, capacities_for

_BATCHES_MEASURED = 64


class Batches:
    def __init__(
        self,
        data: Mixture,
        model: DialogBertConfig,
        seed: int = 0,
        capacities: Capacities | None = None,
        may_halve: bool = False,
        window: ShuffleWindow | None = None,
    ) -> None:
        """A micro-batch that exceeds the capacities is left unpadded, or else halved until its parts fit."""
        self.data, self._model, self._seed = data.trained, model, seed
        self._capacities, self._may_halve = capacities, may_halve
        self._reader = PackReader(self.data, seed, window)
        tokenizer = data.tokenizer
        self._mask_turn = [tokenizer.cls_id, tokenizer.mask_id, tokenizer.sep_id]

    def at(self, positions: range, micro_batches: int = 1) -> list[Batch]:
        return self.draw(positions, micro_batches)[0]

    def draw(self, positions: range, micro_batches: int) -> tuple[list[Batch], list[CorpusProgress]]:
        """Returns the micro-batches at these positions, and how much they take from each corpus."""
        packs, batches = self._reader.at(positions), []
        for part in filter(None, (part_of(range(len(packs)), index, micro_batches) for index in range(micro_batches))):
            batches += self._collate_to_fit(packs[part.start : part.stop], positions[part.start : part.stop])
        corpora, samples = (
            self._reader.order.corpora_at(positions),
            np.array([pack.has(Flag.REPLY).sum() for pack in packs]),
        )
        drawn = (samples[corpora == corpus] for corpus in range(len(self.data.corpora)))
        return batches, [CorpusProgress(packs=len(each), samples=int(each.sum())) for each in drawn]

    def filler(self) -> Batch:
        """Returns the least batch that runs every layer, for a rank that has no packs left in a step."""
        flags = np.array([Flag.FIRST, Flag.REPLY, Flag.REPLY])
        pack = Pack(np.tile(self._mask_turn, len(flags)), np.full(len(flags), len(self._mask_turn)), flags)
        return self._collate([pack], range(1), Shapes())

    def capacities(self, packs: int) -> Capacities:
        """Measures the fixed shapes that nearly all micro-batches of so many packs fit."""
        limits = longest_sequences(self.data.limits, self._model.token_turns)
        return capacities_for(list(self._sample(packs)), limits)

    def examples(self, packs: int) -> Iterator[Batch]:
        """Yields the micro-batches that the capacities were measured on, each of which therefore fits."""
        return (collate_to(Shapes(self._capacities)) for collate_to in self._sample(packs))

    def _sample(self, packs: int) -> Iterator[Callable[[Shapes], Batch]]:
        """Yields collators of micro-batches from all over an epoch, whatever the seed. Each corpus leads some."""
        reader = PackReader(self.data, seed=0)
        stride = max(packs, self.data.totals.packs // _BATCHES_MEASURED)
        for number in range(_BATCHES_MEASURED):
            start = reader.order.next_of(number % len(self.data.corpora), self.data.start.position + number * stride)
            positions = range(start, start + packs)
            yield partial(self._collate, reader.at(positions), positions)

    def _collate_to_fit(self, packs: list[Pack], positions: range) -> list[Batch]:
        try:
            return [self._collate(packs, positions, Shapes(self._capacities))]
        except DoesNotFit:
            # A CUDA graph keeps its memory, so a whole micro-batch might not fit beside it.
            if self._may_halve and (half := len(packs) // 2):
                return self._collate_to_fit(packs[:half], positions[:half]) + self._collate_to_fit(
                    packs[half:], positions[half:]
                )
            return [self._collate(packs, positions, Shapes())]

    def _collate(self, packs: list[Pack], positions: range, shapes: Shapes) -> Batch:
        samples = Samples.of(packs, self.data.limits.context_turns)
        corruption = Corruption.draw(samples, self._seed, positions)
        needed = {objective.view for name, objective in OBJECTIVES.items() if self._model.has_head(name)}
        views = Views(corruption, self._mask_turn, "masked" in needed, "shuffled" in needed)
        return collate(samples, views, shapes, token_turns=self._model.token_turns)
