"""Perplexity per token, and context gain: how much worse it gets when each reply is given a wrong context."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from dbert.batch import Batch
from dbert.data.collate import collate
from dbert.data.pack import Pack
from dbert.data.samples import Samples
from dbert.data.split import Split
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import encode, summed_nug


@dataclass(frozen=True)
class LossSums:
    """Those of several ranks add up, field by field."""

    reply_tokens: float
    with_right_context: float
    with_wrong_context: float

    @property
    def perplexity(self) -> float:
        return float(np.exp(self.with_right_context / self.reply_tokens))

    @property
    def context_gain(self) -> float:
        return float(np.expm1((self.with_wrong_context - self.with_right_context) / self.reply_tokens))


@dataclass(frozen=True)
class HeldOutPacks:
    packs: list[Pack]
    # Wrong contexts come from half the split away. Nearby, the next context would hold the reply itself.
    lenders: list[Pack]

    @classmethod
    def read(cls, split: Split, numbers: range) -> Self:
        total = split.manifest.totals.packs
        start, stop = numbers.start + total // 2, numbers.stop + total // 2
        lenders = [*split.packs(range(start, stop)), *split.packs(range(start - total, stop - total))]
        return cls(list(split.packs(numbers)), lenders)

    @torch.inference_mode()
    def loss_sums(self, model: DialogBert, packs_at_once: int, on_batch: Callable[[], None] = lambda: None) -> LossSums:
        def loss(batch: Batch) -> float:
            batch = batch.to(model.device)
            _, context_states = encode(model, batch)
            return summed_nug(model, batch, context_states).item()

        context_turns = model.config.context_turns
        tokens, right, wrong = 0, 0.0, 0.0
        for start in range(0, len(self.packs), packs_at_once):
            packs, lenders = self.packs[start : start + packs_at_once], self.lenders[start : start + packs_at_once]
            batch = collate(Samples.of(packs, context_turns))
            tokens += batch.counts.reply_tokens
            right += loss(batch)
            wrong += loss(collate(Samples.with_wrong_contexts(packs, lenders, context_turns)))
            on_batch()
        return LossSums(tokens, right, wrong)
