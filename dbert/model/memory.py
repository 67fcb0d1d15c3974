"""What the decoder attends to for each reply: H of Eq. 3 and, in some models, the latest turns' tokens.

A token's row is its own state plus its turn's, and each later reply of the dialogue reads it again. A projection is
linear, so in a packed batch each state is projected once, and the sums are made afterwards.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbert.model.layout import Padded, Padding, Summed, visibility


@dataclass(frozen=True)
class Memory:
    states: Tensor
    layout: Summed | Padded  # a block for each block of replies; or if padded, for each of equally long runs of them
    tokens: Tensor | None = None  # [blocks, width]: the token of each row, or NO_TOKEN
    token_states: Tensor | None = None  # those that a `Summed` layout adds to `states`

    def in_blocks(self) -> Tensor:
        rows = self.states if self.token_states is None else torch.cat([self.states, self.token_states])
        return self.layout.pad(rows)

    def by_context(self, blocks: Tensor) -> Tensor:
        """[blocks, width, ...], with the blocks that attend to one context joined."""
        if isinstance(self.layout, Summed):
            return blocks
        return blocks.reshape(len(self.states), -1, *blocks.shape[2:])

    def visible_to(self, replies: Padding) -> Tensor:
        """-> [blocks, 1, queries or 1, keys]"""
        return visibility(replies, self.layout) if isinstance(self.layout, Summed) else self.layout.mask[:, None, None]

    def compacted(self) -> "Memory":
        """Without the padding between the turns of a padded batch."""
        assert isinstance(self.layout, Padded)
        mask = self.layout.mask
        rows = torch.arange(len(mask))[:, None], (~mask).argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
        return Memory(self.states[rows], Padded(mask[rows]), None if self.tokens is None else self.tokens[rows])

    def of(self, replies: Tensor) -> "Memory":
        """Of some of the replies of a padded batch."""
        assert isinstance(self.layout, Padded)
        tokens = None if self.tokens is None else self.tokens[replies]
        return Memory(self.states[replies], Padded(self.layout.mask[replies]), tokens)


class MemoryProjection(nn.Linear):
    def forward(self, states: Tensor, token_states: Tensor | None = None) -> Tensor:
        """A token's row gets any bias from its turn's."""
        projected = super().forward(states)
        return projected if token_states is None else torch.cat([projected, F.linear(token_states, self.weight)])
