"""Embeds the bigram and the trigram that end at each of the decoder's inputs, in a hashed table.

Most of a short reply is set phrases. A table learns one from a few sightings, where attention needs many.
"""

from functools import reduce
from operator import mul, xor

import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.model.precision import Embedding

_MULTIPLIERS = ((36313, 27191), (46337, 57191, 91121))  # for the latest token first. Stored models depend on them.


class NgramEmbedding(Embedding):
    """Sums the rows of each token's bigram and trigram. N-grams whose hashes collide share a row."""

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:  # type: ignore[override]
        """Embeds the last tokens, one for each of `positions`. Tokens before a reply's start count as 0."""
        length, padded = positions.shape[-1], F.pad(tokens, (2, 0))
        earlier = [padded.narrow(-1, -length - back, length) * (positions >= back) for back in range(3)]
        hashes = [reduce(xor, map(mul, earlier, multipliers)) for multipliers in _MULTIPLIERS]
        return super().forward(torch.stack(hashes) % self.num_embeddings).sum(0)
