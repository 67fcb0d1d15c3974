"""Measures reply selection: how high each sample's reply ranks among replies drawn from other samples."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Self

import numpy as np
from tqdm import tqdm

from dbert.data.texts import TextSample
from dbert.errors import UserError
from dbert.inference.contexts import batches
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.reply_index import ReplyIndex, reranked
from dbert.inference.responder import Responder

SCORES = ("recall_at_1", "recall_at_10", "mrr")
RANKERS = ("", "vector_")  # the prefixes of the reranker's scores, and of the vectors' alone
_STANDARD_ERRORS = 1.96  # in a 95% interval


@dataclass(frozen=True)
class Ranking:
    ranks: np.ndarray  # [samples], from 1

    @classmethod
    def of_scores(cls, scores: np.ndarray) -> Self:
        """Ranks the true reply, which is first in [samples, candidates]. It loses a tie, and NaN loses to all."""
        return cls((~(scores < scores[:, :1])).sum(1))

    def subset(self, mask: np.ndarray) -> "Ranking":
        return Ranking(self.ranks[mask])

    def scores(self) -> dict[str, float]:
        return {name: float(values.mean()) for name, values in self._by_sample().items()}

    def intervals(self, dialogues: np.ndarray) -> dict[str, list[float]]:
        """Returns each score's 95% confidence interval. The samples of one dialogue count as one cluster."""
        intervals, count = {}, len(np.unique(dialogues))
        for name, values in self._by_sample().items():
            deviations = np.bincount(dialogues, values - values.mean())
            variance = (deviations**2).sum() / len(values) ** 2 * count / (count - 1) if count > 1 else np.inf
            intervals[name] = (values.mean() + np.array([-1, 1]) * _STANDARD_ERRORS * variance**0.5).clip(0, 1).tolist()
        return intervals

    def _by_sample(self) -> dict[str, np.ndarray]:
        return dict(zip(SCORES, (self.ranks <= 1, self.ranks <= 10, 1 / self.ranks), strict=True))


def rank_candidates(
    responder: Responder, samples: Sequence[TextSample], candidates: list[list[str]]
) -> dict[str, Ranking]:
    """Ranks each sample's candidates as `suggest` reranks them and, if the model has vectors, by those alone."""
    texts = list(dict.fromkeys(chain(*candidates)))
    numbers, has_vectors = {text: number for number, text in enumerate(texts)}, responder.model.config.contrast_head
    index = ReplyIndex(texts, responder.processor.frame(texts), responder.embed_replies(texts) if has_vectors else None)
    ranks: dict[str, list[np.ndarray]] = defaultdict(list)
    progress = tqdm(zip(samples, candidates, strict=True), "ranking", len(samples), leave=False, disable=None)
    for batch in batches(progress, responder.batch):
        contexts = [sample.speech for sample, _ in batch]
        own = np.array([[numbers[text] for text in each] for _, each in batch])
        scores = {"": responder.pmi_of(contexts, index, list(own)).reshape(own.shape)}
        if index.vectors is not None:
            cosines = np.stack(
                [index.vectors[each] @ vector for each, vector in zip(own, responder.embed(contexts), strict=True)]
            )
            scores = {"": reranked(cosines, scores[""]), "vector_": cosines}
        for prefix, values in scores.items():
            ranks[prefix].append(Ranking.of_scores(values).ranks)
    return {prefix: Ranking(np.concatenate(parts)) for prefix, parts in ranks.items()}


def dialogue_numbers(samples: Sequence[TextSample]) -> np.ndarray:
    """Numbers each sample's dialogue. A dialogue goes on while each context holds the reply of the sample before."""
    return np.cumsum([0, *(before.reply not in sample.context for before, sample in pairwise(samples))])


def draw_candidates(samples: Sequence[TextSample], count: int, processor: DialogBertProcessor) -> list[list[str]]:
    """Returns `count` replies for each sample: its own, then a seeded draw of others, all with different tokens."""
    numbers: dict[bytes, int] = {}
    framed = processor.frame([sample.reply for sample in samples]).turns()
    own = [numbers.setdefault(tokens.tobytes(), len(numbers)) for tokens in framed]
    texts = {number: sample.reply for number, sample in zip(own, samples, strict=True)}
    if len(texts) < count:
        raise UserError(f"--candidates {count:,} is more than the {len(texts):,} different replies that are scored")
    generator = np.random.default_rng(0)
    drawn = (generator.choice(len(texts) - 1, count - 1, replace=False) for _ in samples)
    return [
        [sample.reply, *map(texts.__getitem__, (others + (others >= number)).tolist())]
        for sample, number, others in zip(samples, own, drawn, strict=True)
    ]
