"""Measures how well a model's vectors find each sample's reply, quickly enough for every validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from dbert.model.dialogbert import DialogBert
from dbert.model.packed_passes import candidate_vectors, context_vectors, encode_batch
from dbert.packing.collate import collate
from dbert.packing.pack import Pack
from dbert.packing.samples import Samples

_CANDIDATES = 100
_CONTEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class SampleVectors:
    contexts: np.ndarray  # [samples, hidden]
    replies: np.ndarray  # [samples, hidden]
    hashes: np.ndarray  # [samples]: of the reply's tokens

    @classmethod
    @torch.inference_mode()
    def compute(cls, model: DialogBert, packs: list[Pack], packs_at_once: int, on_batch: Callable[[], object]) -> Self:
        nothing = np.empty((0, model.config.hidden_size), np.float32)
        parts = [(nothing, nothing, np.empty(0, np.int64))]
        for start in range(0, len(packs), packs_at_once):
            samples = Samples.of(packs[start : start + packs_at_once], model.config.context_turns)
            batch = collate(samples, token_turns=0, roles=model.config.role_numbers, candidates=True).to(model.device)
            view, encoded = batch.candidates, encode_batch(model, batch)
            assert view
            contexts, replies = context_vectors(model, view, encoded), candidate_vectors(model, view, encoded)
            parts.append((contexts.cpu().numpy(), replies.cpu().numpy(), samples.hashes_of(samples.replies)))
            on_batch()
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def subset(self, mask: np.ndarray) -> "SampleVectors":
        return SampleVectors(self.contexts[mask], self.replies[mask], self.hashes[mask])

    def chances_of_first(self, pools: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Returns each sample's chance that its reply beats 99 others, drawn from the pools' distinct replies.

        A pool has the `replies` and `hashes` of some samples, and one has these. The chance is worked out from the
        reply's rank among all, so it has no noise from a draw.
        """
        replies, hashes = map(np.concatenate, zip(*pools, strict=True))
        distinct, firsts = np.unique(hashes, return_index=True)
        replies, own, beaten = replies[firsts], distinct.searchsorted(self.hashes), np.zeros(len(self.hashes))
        for start in range(0, len(own), _CONTEXTS_AT_ONCE):
            rows = slice(start, start + _CONTEXTS_AT_ONCE)
            scores = self.contexts[rows] @ replies.T
            beaten[rows] = (scores < np.take_along_axis(scores, own[rows, None], 1)).sum(1)
        drawn = np.arange(min(_CANDIDATES, len(distinct)) - 1)
        return ((beaten[:, None] - drawn).clip(min=0) / (len(distinct) - 1 - drawn)).prod(1)
