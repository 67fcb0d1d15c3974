"""Chooses how much and how often a run validates, so that validation takes about a tenth of its time at most.

The choice follows from counts of packs and never from a clock, so every rank makes the same one.
"""

import math
from dataclasses import dataclass
from typing import Self

from dbert.data.mixture import Mixture
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Settings

MOST_PACKS = 512
_PACK_COUNTS = (MOST_PACKS, 256, 128, 64, 32, 16)  # few, so that runs of about one length score the same packs
_MOST_VALIDATIONS = 10
_SHARE_OF_TRAINING = 0.1
# What validation costs, in packs of training. It stays in fp32 where training is in half precision.
_COST_OF_A_PACK, _COST_BESIDE_HALF_PRECISION, _COST_OF_REPLIES = 0.7, 4, 3


@dataclass(frozen=True)
class ValidationBudget:
    packs: int  # the most that are scored of each corpus
    every: int  # in steps

    @classmethod
    def plan(cls, settings: Settings, data: Mixture, schedule: Schedule, is_half_precision: bool) -> Self:
        """Fills in what the flags leave open. The packs shrink first, and then the validations grow rarer."""
        sizes = [corpus.validation.manifest.totals.packs for corpus in data.corpora if corpus.validation]
        steps = schedule.last_step - data.start.step
        allowed = _SHARE_OF_TRAINING * steps * schedule.packs_a_step
        allowed /= _COST_BESIDE_HALF_PRECISION if is_half_precision else 1

        def affordable(packs: int) -> int:
            cost = _COST_OF_A_PACK * sum(min(packs, size) for size in sizes) + _COST_OF_REPLIES
            return int(allowed / cost)

        asked = settings.intervals.validate_every
        wanted = math.ceil(steps / schedule.interval(asked)) if asked else _MOST_VALIDATIONS
        fitting = (packs for packs in _PACK_COUNTS if affordable(packs) >= wanted)
        packs = settings.validation.validate_packs or next(fitting, _PACK_COUNTS[-1])
        if asked:
            return cls(packs, schedule.interval(asked))
        epochs = steps * schedule.packs_a_step // data.totals.packs
        count = min(wanted, max(affordable(packs), epochs))  # any epoch may be the last before it overfits
        return cls(packs, math.ceil(steps / count) if count > 1 else schedule.last_step)
