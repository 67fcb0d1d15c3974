"""Measures reply selection: how high each sample's reply ranks among replies drawn from other samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from tqdm import tqdm

from dbert.data.texts import TextSample
from dbert.errors import UserError
from dbert.inference.contexts import batches
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.responder import Responder

SCORES = ("recall_at_1", "recall_at_10", "mrr")
_PAIRS_AT_ONCE = 100_000


@dataclass(frozen=True)
class Ranking:
    ranks: np.ndarray  # [samples], from 1

    @classmethod
    def measure(cls, responder: Responder, samples: Sequence[TextSample], candidates: list[list[str]]) -> Self:
        ranks = []
        with tqdm(desc="ranking", total=len(samples), leave=False, disable=None) as bar:
            for batch in batches(zip(samples, candidates, strict=True), max(1, _PAIRS_AT_ONCE // len(candidates[0]))):
                contexts, replies = [sample.context for sample, _ in batch], [own for _, own in batch]
                ranks.append(cls.of_scores(np.array(responder.score(contexts, replies, truncate=True, pmi=True))).ranks)
                bar.update(len(batch))
        return cls(np.concatenate(ranks))

    @classmethod
    def of_scores(cls, scores: np.ndarray) -> Self:
        """Ranks the true reply, which is first in [samples, candidates]. It loses a tie, and NaN loses to all."""
        return cls((~(scores < scores[:, :1])).sum(1))

    def subset(self, mask: np.ndarray) -> "Ranking":
        return Ranking(self.ranks[mask])

    def scores(self) -> dict[str, float]:
        means = (self.ranks <= 1).mean(), (self.ranks <= 10).mean(), (1 / self.ranks).mean()
        return dict(zip(SCORES, map(float, means), strict=True))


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
