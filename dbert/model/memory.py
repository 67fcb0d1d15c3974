"""What the decoder attends to for each reply: H of Eq. 3 and, in some models, the latest turns' tokens.

A token's row is its own state plus its turn's, and each later reply of the dialogue reads it again. A projection is
linear, so in a packed batch each state is projected once, and the sums are made afterwards.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbert.model.layout import Padded, Summed


@dataclass(frozen=True)
class Memory:
    states: Tensor
    layout: Summed | Padded  # a context is in the block of the same number as its reply
    tokens: Tensor | None = None  # [blocks, width]: the token of each row, or NO_TOKEN
    token_states: Tensor | None = None  # those that a `Summed` layout adds to `states`

    def in_blocks(self) -> Tensor:
        rows = self.states if self.token_states is None else torch.cat([self.states, self.token_states])
        return self.layout.pad(rows)

    def of(self, replies: Tensor) -> "Memory":
        """Of some of the replies of a padded batch."""
        assert isinstance(self.layout, Padded)
        tokens = None if self.tokens is None else self.tokens[replies]
        return Memory(self.states[replies], Padded(self.layout.mask[replies]), tokens)


class MemoryProjection(nn.Linear):
    def forward(self, states: Tensor, token_states: Tensor | None = None) -> Tensor:
        """A token's row gets the bias from its turn's."""
        projected = super().forward(states)
        return projected if token_states is None else torch.cat([projected, F.linear(token_states, self.weight)])
