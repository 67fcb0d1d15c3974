"""Holds a fixed set of replies, which are searched by their vectors and then reranked with the decoder."""

from functools import cached_property
from typing import TypedDict

import numpy as np

from dbert.packing.hashing import hash_runs
from dbert.packing.pack import Pack

_PMI_WEIGHT = 0.03  # beside a cosine; chosen on validation, where 0.02 to 0.05 do alike


class Suggestion(TypedDict):
    reply: str
    score: float


class ReplyIndex:
    """Holds distinct replies as one model has encoded them. Build it again if that model is trained further."""

    def __init__(self, texts: list[str], turns: Pack, vectors: np.ndarray | None = None) -> None:
        self.texts, self.turns, self.vectors = texts, turns, vectors
        self.marginals = np.full(len(texts), np.nan)  # log p(reply), for each that has been reranked

    def are_copies(self, turns: Pack) -> np.ndarray:
        """Returns the [turns, replies] mask of the replies that have a turn's very tokens."""
        return _hashes_of(turns)[:, None] == self._hashes

    @cached_property
    def _hashes(self) -> np.ndarray:
        return _hashes_of(self.turns)


def _hashes_of(turns: Pack) -> np.ndarray:
    return hash_runs(turns.tokens.astype(np.uint64), turns.turn_lengths.astype(np.int64))


def highest(scores: np.ndarray, count: int) -> np.ndarray:
    """Returns the indices of each row's `count` highest scores, the highest first."""
    count = min(count, scores.shape[1])
    chosen = np.sort(np.argpartition(-scores, count - 1)[:, :count])
    return np.take_along_axis(chosen, np.argsort(-np.take_along_axis(scores, chosen, 1), kind="stable"), 1)


def reranked(cosines: np.ndarray, pmi: np.ndarray) -> np.ndarray:
    """Combines the vectors' opinion of replies with the decoder's, which ranks better than either alone."""
    return cosines + _PMI_WEIGHT * pmi
