"""Draws MUR's masks, DUOR's shuffles and hidden roles, from the seed and a pack's position in the order alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from dbert.packing.indices import offsets_of, positions_in
from dbert.packing.samples import Samples

MASK_TURN = -1
_MASKED_SHARE, _UNCHANGED_SHARE = 0.8, 0.1  # in the rest, a random turn stands in
_ROLELESS_SHARE = 0.1  # so that a model which knows roles can also answer plain strings


@dataclass(frozen=True)
class Corruption:
    """Says how each context of two turns or more is masked and shuffled."""

    hidden_places: np.ndarray  # [long contexts]: which turn of the context MUR hides, from 0
    stand_ins: np.ndarray  # [long contexts]: the turn shown there instead, or MASK_TURN
    shuffled_places: np.ndarray  # [their rows]: the true place, from 0, of the turn shown in each row
    hides_roles: np.ndarray  # [samples]

    @classmethod
    def draw(cls, samples: Samples, seed: int, positions: range) -> Self:
        """Draws the masks and shuffles. `positions` are those of the samples' packs in the sample order."""
        lengths, starts, packs = (
            values[samples.is_long] for values in (samples.context_lengths, samples.context_starts, samples.packs)
        )
        generators = [np.random.default_rng([seed, position]) for position in positions]

        def uniform(owners: np.ndarray) -> np.ndarray:
            """Draws a number in [0, 1) for each entry, from the generator of the pack that owns it."""
            counts = np.bincount(owners, minlength=len(generators))
            return np.concatenate([source.random(count) for source, count in zip(generators, counts, strict=True)])

        hidden_places = (uniform(packs) * lengths).astype(np.int64)

        candidates = np.unique(samples.context_turns)
        candidates_a_pack = np.bincount(samples.turn_packs[candidates])
        picks = offsets_of(candidates_a_pack)[packs] + (uniform(packs) * candidates_a_pack[packs]).astype(np.int64)
        fate = uniform(packs)
        stand_ins = np.select(
            [fate < _MASKED_SHARE, fate < _MASKED_SHARE + _UNCHANGED_SHARE],
            [MASK_TURN, starts + hidden_places],
            default=candidates[picks],
        )

        row_contexts = np.repeat(np.arange(len(lengths)), lengths)
        shuffled_rows = np.lexsort((uniform(packs[row_contexts]), row_contexts))
        return cls(
            hidden_places, stand_ins, positions_in(lengths)[shuffled_rows], uniform(samples.packs) < _ROLELESS_SHARE
        )
