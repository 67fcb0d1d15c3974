"""Reads and collates the micro-batches at positions of the sample order, and measures their capacities."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain

import numpy as np

from dbert.checkpoint.format import CorpusProgress
from dbert.data.mixture import Mixture
from dbert.data.order import ShuffleWindow, part_of
from dbert.data.reader import PackReader
from dbert.model.config import DialogBertConfig
from dbert.model.objectives import OBJECTIVES
from dbert.packing.batch import CONTRAST_PACKS, Batch
from dbert.packing.collate import Views, collate, longest_sequences
from dbert.packing.corruption import Corruption
from dbert.packing.pack import Flag, Pack
from dbert.packing.samples import Samples
from dbert.packing.shapes import Capacities, DoesNotFit, Shapes, capacities_for
from dbert.packing.speakers import alternating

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
        packs_a_step: int = 0,
    ) -> None:
        """A micro-batch that exceeds the capacities is left unpadded, or else halved until its parts fit.

        `packs_a_step` says how many packs beyond its own a micro-batch may need negatives from, for its capacities.
        """
        self.data, self._model, self._seed = data.trained, model, seed
        self._capacities, self._may_halve, self._packs_a_step = capacities, may_halve, packs_a_step
        self._views = {objective.view for name, objective in OBJECTIVES.items() if model.has_head(name)}
        self._reader = PackReader(self.data, seed, window)
        tokenizer = data.tokenizer
        self._mask_turn = [tokenizer.cls_id, tokenizer.mask_id, tokenizer.sep_id]

    def at(self, positions: range, micro_batches: int = 1) -> list[Batch]:
        """Returns the micro-batches of a whole step."""
        return self.draw(positions, positions, micro_batches)[0]

    def draw(self, positions: range, step: range, micro_batches: int) -> tuple[list[Batch], list[CorpusProgress]]:
        """Returns the micro-batches at these positions of a step, and how much they take from each corpus."""
        packs, batches = self._read(self._reader, positions, step), []
        for part in filter(None, (part_of(positions, index, micro_batches) for index in range(micro_batches))):
            batches += self._collate_to_fit(packs, part, step)
        corpora, samples = (
            self._reader.order.corpora_at(positions),
            np.array([packs[position].has(Flag.REPLY).sum() for position in positions]),
        )
        drawn = (samples[corpora == corpus] for corpus in range(len(self.data.corpora)))
        return batches, [CorpusProgress(packs=len(each), samples=int(each.sum())) for each in drawn]

    def filler(self) -> Batch:
        """Returns the least batch that runs every layer, for a rank that has no packs left in a step."""
        flags = np.array([Flag.FIRST, Flag.REPLY, Flag.REPLY])
        pack = Pack(
            np.tile(self._mask_turn, len(flags)),
            np.full(len(flags), len(self._mask_turn)),
            flags,
            alternating(len(flags)),
        )
        return self._collate({0: pack}, range(1), range(1), Shapes())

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
            positions, step = range(start, start + packs), range(start, start + max(packs, self._packs_a_step))
            yield partial(self._collate, self._read(reader, positions, step), positions, step)

    def _negatives(self, positions: range, step: range) -> tuple[range, range]:
        """Returns the positions that supply further negatives: those after these, and those at the step's start."""
        if not positions or "candidates" not in self._views:
            return range(positions.stop, positions.stop), range(0)
        count = min(CONTRAST_PACKS - 1, len(step) - len(positions))
        following = range(positions.stop, step.stop)[:count]
        return following, step[: count - len(following)]

    def _read(self, reader: PackReader, positions: range, step: range) -> dict[int, Pack]:
        """Returns, by position, these packs and those that supply their negatives."""
        following, wrapped = self._negatives(positions, step)
        spans = range(positions.start, positions.stop + len(following)), wrapped
        return {position: pack for span in spans for position, pack in zip(span, reader.at(span), strict=True)}

    def _collate_to_fit(self, packs: Mapping[int, Pack], positions: range, step: range) -> list[Batch]:
        try:
            return [self._collate(packs, positions, step, Shapes(self._capacities))]
        except DoesNotFit:
            # A CUDA graph keeps its memory, so a whole micro-batch might not fit beside it.
            if self._may_halve and (half := len(positions) // 2):
                halves = positions[:half], positions[half:]
                return [batch for part in halves for batch in self._collate_to_fit(packs, part, step)]
            return [self._collate(packs, positions, step, Shapes())]

    def _collate(self, packs: Mapping[int, Pack], positions: range, step: range, shapes: Shapes) -> Batch:
        negatives = [packs[position] for position in chain(*self._negatives(positions, step))]
        samples = Samples.of([packs[position] for position in positions], self.data.limits.context_turns, negatives)
        corruption = Corruption.draw(samples, self._seed, positions)
        views = Views(corruption, self._mask_turn, "masked" in self._views, "shuffled" in self._views)
        return collate(
            samples,
            views,
            shapes,
            token_turns=self._model.token_turns,
            roles=self._model.role_numbers,
            candidates="candidates" in self._views,
        )
