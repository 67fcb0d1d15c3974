"""Counts how often each token is a target in a reply."""

import torch
from torch import Tensor

from dbert.data.mixture import Mixture
from dbert.packing.samples import Samples

_PACKS_COUNTED = 512  # `prepare` has shuffled the corpus, so its first packs are a fair sample


def reply_token_counts(data: Mixture) -> Tensor:
    """Returns [vocabulary] counts from each corpus's first packs, weighted by the mixture's shares."""
    counts_a_sample, counted = torch.zeros(data.tokenizer.vocab_size, dtype=torch.float64), 0
    for corpus, share in data.trained.with_shares:
        samples = Samples.of(list(corpus.train.packs(range(_PACKS_COUNTED))), data.limits.context_turns)
        counts = torch.bincount(torch.from_numpy(samples.reply_targets).long(), minlength=len(counts_a_sample))
        counts_a_sample += share * counts.double() / len(samples.replies)
        counted += len(samples.replies)
    return (counts_a_sample * counted).round().long()
