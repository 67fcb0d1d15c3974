"""Computes every score of a model on a split, beside those of trivial responders and of another system."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from dbert.data.split import Split
from dbert.data.texts import TextSample, text_samples
from dbert.errors import UserError
from dbert.evaluation.baselines import commonest_reply
from dbert.evaluation.bits import Bits
from dbert.evaluation.ordering import Ordering
from dbert.evaluation.perplexity import HeldOutPacks, SampleLosses, scorer
from dbert.evaluation.ranking import RANKERS, SCORES, Ranking, dialogue_numbers, draw_candidates, rank_candidates
from dbert.evaluation.text import TextScorer
from dbert.inference.responder import Responder
from dbert.inference.settings import Decoding
from dbert.prepare.overlap import HeldOutIndex, hashes_in
from dbert.tokenizer.normalising import is_chinese

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluationSet:
    """Holds the samples that are scored, both as packs and as text."""

    split: Split
    held_out: HeldOutPacks
    samples: list[TextSample]

    @classmethod
    def read(cls, split: Split, most_packs: int) -> Self:
        total = split.manifest.totals.packs
        if most_packs < total:
            logger.info(f"Scoring the first {most_packs:,} of the {total:,} packs of {split.folder}")
        if not split.manifest.references:
            logger.warning("%s keeps no raw text, so its references are decoded tokens", split.folder)
        held_out = HeldOutPacks.read(split, range(min(total, most_packs)))
        return cls(split, held_out, list(text_samples(split, held_out.packs)))


@dataclass(frozen=True)
class Predictions:
    """Holds a model's losses, turn order, reply rank and generated reply for each sample."""

    losses: SampleLosses
    bits: Bits
    has_wrong_contexts: bool
    ordering: Ordering | None
    rankings: dict[str, Ranking]  # by the prefix of their scores
    dialogues: np.ndarray  # [samples]: the number of its dialogue
    replies: list[str]

    @classmethod
    def compute(cls, responder: Responder, eval_set: EvaluationSet, decoding: Decoding, candidates: int | None) -> Self:
        _check_compatible(responder, eval_set.split)
        drawn = draw_candidates(eval_set.samples, candidates, responder.processor) if candidates else None
        model, packs, totals = responder.model, eval_set.held_out.packs, eval_set.split.manifest.totals
        at_once = totals.packs_for(responder.batch)
        batches = len(range(0, len(packs), at_once)) * (2 if model.config.can_order_turns else 1)
        with tqdm(desc="scoring", total=batches, leave=False, disable=None) as bar:
            losses = eval_set.held_out.losses(scorer(model), at_once, bar.update)
            ordering = Ordering.measure(model, packs, at_once, bar.update) if model.config.can_order_turns else None
        bits = Bits.measure(responder, eval_set.samples, losses.with_right_context)
        rankings = rank_candidates(responder, eval_set.samples, drawn) if drawn else {}
        replies = responder.replies((sample.speech for sample in eval_set.samples), decoding)
        counted = tqdm(replies, "replying", len(eval_set.samples), leave=False, disable=None)
        return cls(
            losses, bits, totals.packs > 1, ordering, rankings, dialogue_numbers(eval_set.samples), list(counted)
        )

    def scores(self, mask: np.ndarray, text: TextScorer) -> dict[str, Any]:
        losses = self.losses.subset(mask)
        return {
            "perplexity": losses.sums.perplexity,
            "perplexity_per_sample": losses.perplexity_per_sample,
            "bits_per_byte": self.bits.per_byte(mask),
            "context_gain": losses.sums.context_gain if self.has_wrong_contexts else None,
            "ordering_accuracy": None,
            "ordering_exact": None,
            **(self.ordering.subset(mask).scores() if self.ordering else {}),
            **self._ranking_scores(mask),
            **text.scores(list(compress(self.replies, mask))),
        }

    def _ranking_scores(self, mask: np.ndarray) -> dict[str, Any]:
        scores: dict[str, Any] = {prefix + name: None for prefix in RANKERS for name in SCORES}
        intervals: dict[str, list[float]] = {}
        for prefix, ranking in self.rankings.items():
            chosen = ranking.subset(mask)
            scores |= {prefix + name: value for name, value in chosen.scores().items()}
            intervals |= {prefix + name: bounds for name, bounds in chosen.intervals(self.dialogues[mask]).items()}
        return scores | {"confidence_intervals": intervals or None}


def evaluate(
    eval_set: EvaluationSet,
    train: Split | None,
    seen: Sequence[np.ndarray],
    predictions: Predictions | None,
    replies: list[str] | None,
) -> dict[str, Any]:
    """Returns the scores for `--json`. `seen` has the `seen_in` of each corpus. `replies` are another system's."""
    references = [sample.reply for sample in eval_set.samples]
    in_chinese = is_chinese(references)
    baselines = {
        "commonest_reply": [commonest_reply(train or eval_set.split)] * len(references),
        "last_turn": [sample.context[-1] for sample in eval_set.samples],
    }

    def scores_on(mask: np.ndarray) -> dict[str, Any]:
        text = TextScorer(list(compress(references, mask)), in_chinese)
        return {
            "samples": int(mask.sum()),
            **(predictions.scores(mask, text) if predictions else {}),
            "bleu_signature": text.signature,
            "replies": text.scores(list(compress(replies, mask))) if replies else None,
            "baselines": {name: text.scores(list(compress(texts, mask))) for name, texts in baselines.items()},
        }

    scores = scores_on(np.ones(len(references), dtype=bool))
    is_unseen = ~np.any(seen, axis=0)
    if not (seen and is_unseen.any()):
        return scores | {"unseen": None}
    return scores | {"unseen": scores if is_unseen.all() else scores_on(is_unseen)}


def seen_in(train: Split, eval_set: EvaluationSet) -> np.ndarray:
    """Returns [samples] bool: whether `train` has the sample's reply after the same turn."""
    logger.info("Looking for the samples in %s", train.folder)
    limit = min(split.manifest.limits.max_turn_tokens for split in (train, eval_set.split))
    index = HeldOutIndex(eval_set.held_out.packs, limit)
    return index.seen(hashes_in(train, index.hashes, limit, range(train.manifest.totals.packs)))


def _check_compatible(responder: Responder, split: Split) -> None:
    way_out = "prepare it with --tokenizer MODEL, which also takes the model's limits"
    if not responder.processor.stored_tokenizer.encodes_like(split.tokenizer):
        raise UserError(f"{split.folder} was made with another tokenizer than the model's; {way_out}")
    for name, limit in split.manifest.limits:
        if limit != (own := getattr(responder.model.config, name)):
            raise UserError(f"{split.folder} was made with --{name} {limit}, and the model's is {own}; {way_out}")
