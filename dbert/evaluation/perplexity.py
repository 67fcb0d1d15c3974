"""Measures perplexity, and context gain: how much perplexity rises when each reply is given a wrong context."""

from collections.abc import Callable
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
import torch

from dbert.data.split import Split
from dbert.model.dialogbert import DialogBert
from dbert.model.packed_passes import reply_losses
from dbert.packing.collate import collate
from dbert.packing.pack import Pack
from dbert.packing.samples import Samples

Scorer = Callable[[Samples], torch.Tensor]  # each reply's loss, summed over its tokens


@dataclass(frozen=True)
class LossSums:
    """Holds losses summed over samples. The sums of several ranks can be added field by field."""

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
class SampleLosses:
    reply_tokens: np.ndarray  # [samples]
    with_right_context: np.ndarray  # [samples]: summed over the reply's tokens
    with_wrong_context: np.ndarray  # [samples]

    def subset(self, mask: np.ndarray) -> "SampleLosses":
        return SampleLosses(*(values[mask] for values in astuple(self)))

    @property
    def sums(self) -> LossSums:
        return LossSums(*(float(values.sum()) for values in astuple(self)))

    @property
    def perplexity_per_sample(self) -> float:
        """Returns the paper's measure, in which a short reply weighs as much as a long one."""
        return float(np.exp((self.with_right_context / self.reply_tokens).mean()))


@dataclass(frozen=True)
class HeldOutPacks:
    packs: list[Pack]
    # These supply the wrong contexts, from half the split away. Nearby, the next context would hold the reply itself.
    distractors: list[Pack]
    context_turns: int

    @classmethod
    def read(cls, split: Split, numbers: range) -> Self:
        total = split.manifest.totals.packs
        start, stop = numbers.start + total // 2, numbers.stop + total // 2
        distractors = [*split.packs(range(start, stop)), *split.packs(range(start - total, stop - total))]
        return cls(list(split.packs(numbers)), distractors, split.manifest.limits.context_turns)

    @torch.inference_mode()
    def losses(self, score: Scorer, packs_at_once: int, on_batch: Callable[[], object] = lambda: None) -> SampleLosses:
        columns = [np.empty((3, 0))]
        for start in range(0, len(self.packs), packs_at_once):
            batch = slice(start, start + packs_at_once)
            right = Samples.of(self.packs[batch], self.context_turns)
            wrong = Samples.with_wrong_contexts(self.packs[batch], self.distractors[batch], self.context_turns)
            columns.append(np.stack([right.reply_lengths, score(right).double().cpu(), score(wrong).double().cpu()]))
            on_batch()
        return SampleLosses(*np.concatenate(columns, axis=1))


def scorer(model: DialogBert) -> Scorer:
    """Returns a function that gives the model's loss on each sample's reply."""
    token_turns, roles = model.config.token_turns, model.config.role_numbers
    return lambda samples: reply_losses(model, collate(samples, token_turns=token_turns, roles=roles).to(model.device))
