"""Holds what the decoder attends to for each reply: H of Eq. 3 and, in some models, the latest turns' tokens.

A token's row is its own state plus its turn's, and each later reply of the dialogue reads it again. A projection is
linear, so in a packed batch each state is projected once, and the sums are made afterwards.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbert.model.layout import BlockLayout, MemoryLayout, Padded, segment_mask


@dataclass(frozen=True)
class Memory:
    states: Tensor
    layout: MemoryLayout  # a block for each block of replies; if `Padded`, one for each run of equally many
    tokens: Tensor | None = None  # [blocks, width]: the token of each row, or NO_TOKEN
    token_states: Tensor | None = None  # those that a packed layout adds to `states`

    def in_blocks(self) -> Tensor:
        rows = self.states if self.token_states is None else torch.cat([self.states, self.token_states])
        return self.layout.pad(rows)

    def by_context(self, blocks: Tensor) -> Tensor:
        """Joins those of the replies' [blocks, width, ...] that attend to the same context."""
        if not isinstance(self.layout, Padded):
            return blocks
        return blocks.reshape(len(self.states), -1, *blocks.shape[2:])

    def visible_to(self, replies: BlockLayout) -> Tensor:
        """Returns the cross-attention mask, as [blocks, 1, queries or 1, keys]."""
        layout = self.layout
        return layout.mask[:, None, None] if isinstance(layout, Padded) else segment_mask(replies, layout)

    def compacted(self) -> "Memory":
        """Returns a padded memory without the padding between its turns."""
        assert isinstance(self.layout, Padded)
        mask = self.layout.mask
        rows = torch.arange(len(mask))[:, None], (~mask).argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
        return Memory(self.states[rows], Padded(mask[rows]), None if self.tokens is None else self.tokens[rows])

    def select(self, replies: Tensor) -> "Memory":
        """Returns the part of a padded memory that belongs to the replies with these indices."""
        assert isinstance(self.layout, Padded)
        tokens = None if self.tokens is None else self.tokens[replies]
        return Memory(self.states[replies], Padded(self.layout.mask[replies]), tokens)


class MemoryProjection(nn.Linear):
    def forward(self, states: Tensor, token_states: Tensor | None = None) -> Tensor:
        """Projects turn states and token states. A token's row gets the bias from the turn that is added to it."""
        projected = super().forward(states)
        return projected if token_states is None else torch.cat([projected, F.linear(token_states, self.weight)])
