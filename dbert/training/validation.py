"""Scores a plain fp32 copy of the model on a fixed set of packs, sharded across the ranks.

Never through the engine: at ZeRO-3 each forward pass is a collective, and ranks have unequal shares.
"""

import hashlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass, field
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Self

import numpy as np

from dbert.checkpoint.format import Checkpoint, Score
from dbert.data.mixture import Mixture
from dbert.data.order import part_of
from dbert.data.split import Split
from dbert.errors import DamagedError
from dbert.evaluation.perplexity import HeldOutPacks, LossSums, scorer
from dbert.evaluation.vectors import SampleVectors
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.responder import Responder
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import model_from_weights
from dbert.packing.pack import Flag
from dbert.training.cluster.failures import explaining_failures
from dbert.training.cluster.ranks import Ranks
from dbert.training.monitor import Monitor
from dbert.training.settings.plan import Plan
from dbert.training.zero.state import ZeroState

logger = logging.getLogger(__name__)

_SAMPLE_DIALOGUES = 8


@dataclass(frozen=True)
class PastScores:
    """Holds how a run's existing checkpoints score on the packs that this job validates on."""

    packs_name: str | None = None
    rescored: dict[str, Score] = field(default_factory=dict)
    best_perplexity: float = math.inf


@dataclass(frozen=True)
class _HeldOut:
    """Holds the validation samples that are scored of one corpus."""

    name: str  # of the samples, on all ranks together
    packs: HeldOutPacks  # this rank's
    kept: np.ndarray  # [their samples] bool
    has_wrong_contexts: bool

    @classmethod
    def read(cls, split: Split, most_packs: int, kept: np.ndarray | None, ranks: Ranks) -> Self:
        """Reads this rank's share, as a collective. `kept` is a mask over the samples of all ranks."""
        scored = range(split.manifest.totals.packs)[:most_packs]
        with ranks.sharing_errors():
            packs = HeldOutPacks.read(split, part_of(scored, ranks.index, ranks.count))
        name, count = (
            f"{split.manifest.fingerprint}[:{len(scored)}]",
            sum(pack.has(Flag.REPLY).sum() for pack in packs.packs),
        )
        if kept is None:
            return cls(name, packs, np.ones(count, bool), split.manifest.totals.packs > 1)
        name += f" without {(~kept).sum()} samples ({hashlib.sha256(kept.tobytes()).hexdigest()[:16]})"
        start = sum(ranks.gather(count)[: ranks.index])
        return cls(name, packs, kept[start : start + count], split.manifest.totals.packs > 1)


def score_weights(data: Mixture) -> dict[str, float]:
    """Returns the weight in the run's score of each corpus that has a validation split."""
    shares = {corpus.name: share for corpus, share in data.with_shares if corpus.validation}
    return shares if any(shares.values()) else dict.fromkeys(shares, 1.0)


class Validator:
    def __init__(
        self, plan: Plan, kept: Mapping[str, np.ndarray], ranks: Ranks, on_progress: Callable[[], None]
    ) -> None:
        """Reads the held-out packs. `kept` masks the samples to score, for each corpus that loses some."""
        data, self._model, self._packs_at_once = plan.data, plan.model, plan.execution.micro_batches.packs
        self._ranks, self._on_progress = ranks, on_progress
        emptied = {name for name, chosen in kept.items() if not chosen.any()}
        splits = {each.name: each.validation for each in data.corpora if each.validation and each.name not in emptied}
        self._weights = score_weights(data)
        # Now, since the splits may be replaced while the run lasts.
        self._held_out = {
            name: _HeldOut.read(each, plan.validation.packs, kept.get(name), ranks) for name, each in splits.items()
        }
        with ranks.sharing_errors():
            self._tokenizer = data.tokenizer
            shows_replies = plan.settings.validation.sample_replies and ranks.is_first
            shown = math.ceil(_SAMPLE_DIALOGUES / len(splits)) if shows_replies else 0
            dialogues = [dialogue for split in splits.values() for dialogue in islice(split.dialogues(), shown)]
            self._contexts = [dialogue[:-1][-self._model.context_turns :] for dialogue in dialogues]
        self.packs_name = " + ".join(
            f"{self._weights[name]:g} x " * (len(splits) > 1) + held_out.name
            for name, held_out in self._held_out.items()
        )

    def validate(self, step: int, state: ZeroState, monitor: Monitor) -> Score | None:
        """Scores the current weights, and logs the score and sample replies. A score that is not finite gives None."""
        model = model_from_weights(self._model, state.weights())
        score = self._score(model)
        monitor.log_score(step, score)
        if replies := self._reply(model):
            monitor.log_replies(step, self._contexts, replies)
        return score if _is_finite(score) else None

    def rehearse(self, state: ZeroState) -> None:
        """Does a validation's work so that it can be timed, and logs nothing."""
        model = model_from_weights(self._model, state.weights())
        self._score(model)
        self._reply(model)

    def past_scores(self, checkpoints: Sequence[Checkpoint]) -> PastScores:
        rescored = self._rescore(checkpoints)
        alike = (each.manifest.score for each in checkpoints if each.manifest.validation == self.packs_name)
        best = min((score.perplexity for score in (*rescored.values(), *alike) if score), default=math.inf)
        return PastScores(self.packs_name, rescored, best)

    def _rescore(self, checkpoints: Sequence[Checkpoint]) -> dict[str, Score]:
        """Scores again the checkpoints that were validated on other packs, so that the best is the best on these."""
        alike = (each.manifest for each in checkpoints if each.manifest.validation == self.packs_name)
        known, scores = next((manifest.rescored for manifest in alike if manifest.rescored), {}), {}
        for checkpoint in checkpoints:
            if checkpoint.name in known:
                scores[checkpoint.name] = known[checkpoint.name]
            elif checkpoint.manifest.score and checkpoint.manifest.validation != self.packs_name:
                with suppress(DamagedError):  # then it cannot be the best
                    scores[checkpoint.name] = self._score_stored(checkpoint)
        return {name: score for name, score in scores.items() if _is_finite(score)}

    def _score_stored(self, checkpoint: Checkpoint) -> Score:
        weights = self._ranks.on_rank_zero(lambda: dict(checkpoint.weights()))
        on_device = {name: weight.to(self._ranks.device) for name, weight in weights.items()}
        score = self._score(model_from_weights(self._model, on_device))
        logger.info(f"{checkpoint.name} has a perplexity of {score.perplexity:.2f} on this job's validation packs")
        return score

    def _score(self, model: DialogBert) -> Score:
        return _combine_scores(
            {name: self._score_on(each, model) for name, each in self._held_out.items()}, self._weights
        )

    def _score_on(self, held_out: _HeldOut, model: DialogBert) -> Score:
        with self._ranks.sharing_errors(), explaining_failures():
            losses = held_out.packs.losses(scorer(model), self._packs_at_once, on_batch=self._on_progress)
        sums = LossSums(*self._ranks.all_reduce_sum(astuple(losses.subset(held_out.kept).sums)))
        gain = sums.context_gain if held_out.has_wrong_contexts else None
        recall = self._recall_on(held_out, model) if self._model.contrast_head else None
        return Score(perplexity=sums.perplexity, context_gain=gain, recall_at_1=recall)

    def _recall_on(self, held_out: _HeldOut, model: DialogBert) -> float:
        """Ranks each reply among those of all ranks, so that the score does not depend on their number."""
        with self._ranks.sharing_errors(), explaining_failures():
            vectors = SampleVectors.compute(model, held_out.packs.packs, self._packs_at_once, self._on_progress)
        vectors = vectors.subset(held_out.kept)
        chances = vectors.chances_of_first(self._ranks.gather((vectors.replies, vectors.hashes)))
        hits, samples = self._ranks.all_reduce_sum([float(chances.sum()), len(chances)])
        return hits / samples

    def _reply(self, model: DialogBert) -> list[str]:
        with self._ranks.sharing_errors(), explaining_failures():
            return Responder(model, self._processor).reply(self._contexts) if self._contexts else []

    @cached_property
    def _processor(self) -> DialogBertProcessor:
        return DialogBertProcessor.of(self._tokenizer, self._model)


def _combine_scores(scores: dict[str, Score], weights: Mapping[str, float]) -> Score:
    """Combines the corpora's scores by weight. Perplexities take the geometric mean, which is that of the losses."""

    def mean(values: Mapping[str, float]) -> float:
        total = sum(weights[name] for name in values)
        return math.prod(value ** (weights[name] / total) for name, value in values.items())

    weighted = {name: score for name, score in scores.items() if weights[name]}
    ratios = {name: 1 + score.context_gain for name, score in weighted.items() if score.context_gain is not None}
    perplexity = mean({name: score.perplexity for name, score in weighted.items()})
    recalls = {name: score.recall_at_1 for name, score in weighted.items() if score.recall_at_1 is not None}
    recall = fmean(recalls.values(), [weights[name] for name in recalls]) if recalls else None
    gain = mean(ratios) - 1 if ratios else None
    return Score(perplexity=perplexity, context_gain=gain, recall_at_1=recall, corpora=scores)


def _is_finite(score: Score) -> bool:
    return all(math.isfinite(each.perplexity + (each.context_gain or 0)) for each in (score, *score.corpora.values()))
