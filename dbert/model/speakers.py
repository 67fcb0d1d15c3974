"""Embeds who says each turn of a context, and who replies. `packing/speakers.py` has the meaning of each row."""

import torch
from torch import Tensor

from dbert.model.precision import Embedding
from dbert.packing.speakers import BY_REPLIER, FIRST_RANK, FIRST_ROLE, NO_FEATURE


class SpeakerEmbedding(Embedding):
    """Sums the rows of each turn's features. It starts at zero, so adding it to a trained model changes nothing."""

    def __init__(self, roles: int, hidden_size: int) -> None:
        super().__init__(FIRST_ROLE + 2 * roles, hidden_size)

    def forward(self, features: Tensor) -> Tensor:
        return (super().forward(features) * (features != NO_FEATURE)[..., None]).sum(-2)


def alternating_features(positions_from_end: Tensor) -> Tensor:
    """Returns the features of turns by two speakers with no roles, who take turns."""
    by_replier = positions_from_end % 2
    return torch.stack([FIRST_RANK + by_replier, BY_REPLIER * by_replier], dim=-1)
