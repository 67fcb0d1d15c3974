"""Measures a run in the terms of scaling laws: parameters, distinct tokens, passes and FLOPs."""

from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import torch

from dbert.data.mixture import Mixture
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.settings import Size
from dbert.packing.batch import Counts
from dbert.training.batches import Batches
from dbert.training.flops import useful_flop
from dbert.training.settings.plan import model_config
from dbert.training.settings.settings import Settings

_BATCHES_COUNTED, _PACKS_A_BATCH = 16, 4


@dataclass(frozen=True)
class Scale:
    """Holds a run's size. Tokens are those of replies, which the decoder predicts."""

    parameters: int  # outside the n-gram table, whose rows cost a look-up and no products
    tokens: float
    distinct_tokens: float
    flop: float

    @classmethod
    def of(cls, settings: Settings, model: DialogBertConfig, data: Mixture, epochs: float) -> Self:
        """Estimates the scale of so many epochs. The FLOPs are counted on a sample of the packs."""
        batches = islice(Batches(data, model).examples(_PACKS_A_BATCH), _BATCHES_COUNTED)
        counts = Counts(*map(sum, zip(*(batch.counts for batch in batches), strict=True)))
        flop_a_sample = useful_flop(counts, model, settings.objectives.weights) / counts.samples
        return cls(
            parameters=dense_parameters(model),
            tokens=epochs * sum(corpus.totals.reply_tokens * repeats for corpus, repeats in data.with_repeats),
            distinct_tokens=distinct_tokens(data, epochs),
            flop=flop_a_sample * epochs * data.totals.samples,
        )

    @property
    def passes(self) -> float:
        return self.tokens / self.distinct_tokens


def distinct_tokens(data: Mixture, epochs: float) -> float:
    return sum(corpus.totals.reply_tokens * min(epochs * repeats, 1) for corpus, repeats in data.with_repeats)


def dense_parameters(model: DialogBertConfig) -> int:
    with torch.device("meta"):
        return DialogBert(model).num_parameters() - model.ngram_rows * model.hidden_size


def parameters_at(size: Size, settings: Settings, data: Mixture) -> int:
    """Returns the parameters that the settings' model would have in another size."""
    model = replace(settings.model, size=size, layers=None, width=None, heads=None, context_layers=None).resolved()
    return dense_parameters(model_config(replace(settings, model=model), data))
