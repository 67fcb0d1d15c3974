"""How often each token is a target in a reply."""

import torch
from torch import Tensor

from dbert.data.split import Split
from dbert.packing.samples import Samples

_PACKS_COUNTED = 512  # `prepare` has shuffled the corpus, so its first packs are a fair sample


def reply_token_counts(split: Split) -> Tensor:
    """-> [vocabulary]"""
    packs = list(split.packs(range(_PACKS_COUNTED)))
    targets = Samples.of(packs, split.manifest.limits.context_turns).reply_targets
    return torch.bincount(torch.from_numpy(targets).long(), minlength=split.tokenizer.vocab_size)
