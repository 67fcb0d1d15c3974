"""Lets the decoder copy a token of the context, with a pointer (Merity et al., 2017).

It spreads its attention over the memory. What falls on a token copies it, and what falls on the turns' states goes to
the vocabulary: p(y) = written * p_vocabulary(y) + copied(y).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbert.model.layout import BlockLayout
from dbert.model.memory import Memory
from dbert.packing.batch import NO_TOKEN

_HEAD_START = 3.0  # of both bonuses, which Adam would take thousands of steps to raise so far
_LEAST_SHARE, _LEAST_GATE = 1e-30, 1e-25


@dataclass(frozen=True)
class CopyAttention:
    """Holds the pointer's attention over the memory, for each token of the replies."""

    shares: Tensor  # [blocks, reply rows, memory rows] float32
    tokens: Tensor  # [blocks, 1, memory rows]

    def log_share(self, token: Tensor | int) -> Tensor:
        """Returns the log of the attention on a token, as [blocks, reply rows]. `NO_TOKEN` gives log(written)."""
        return (self.shares * (self.tokens == token)).sum(-1).clamp(min=_LEAST_SHARE).log()

    def added_to(self, logits: Tensor) -> Tensor:
        """Returns the mixture's logits. Only those of the memory's tokens change, which spares passes over the rest."""
        logits, tokens = logits.float(), self.tokens.clamp(min=0).expand_as(self.shares)
        shares = self.shares * (self.tokens != NO_TOKEN)
        copied = torch.zeros_like(logits).scatter_add_(-1, tokens, shares).gather(-1, tokens).clamp(min=_LEAST_SHARE)
        log_odds = copied.log() - self.log_share(NO_TOKEN)[..., None]
        rises = F.softplus(log_odds + logits.logsumexp(-1, keepdim=True) - logits.gather(-1, tokens))
        return logits.scatter_add(-1, tokens, rises * (shares / copied).detach())  # a token's rows share its one rise


class Pointer(nn.Module):
    def __init__(self, hidden_size: int, is_gated: bool) -> None:
        """A gate multiplies the odds of copying. It starts at zero, so that a pretrained decoder starts as it was."""
        super().__init__()
        self.gate = nn.Parameter(torch.zeros(1)) if is_gated else None
        self.query = nn.Linear(hidden_size, hidden_size)
        self.bonuses = nn.Linear(hidden_size, 2)

    def forward(self, states: Tensor, inputs: Tensor, blocks: BlockLayout, memory: Memory) -> CopyAttention:
        """Attends from the decoder's `states`, in blocks, to the memory.

        One learned bonus favours the vocabulary. The other favours a token that follows the input token in the
        context, so that a copy can go on.
        """
        assert memory.tokens is not None
        tokens = memory.tokens[:, None]
        states, inputs = memory.by_context(states), memory.by_context(blocks.pad_indices(inputs)[..., None])
        scores = (self.query(states) * states.shape[-1] ** -0.5 @ memory.in_blocks().mT).float()
        to_write, to_go_on = (self.bonuses(states).float() + _HEAD_START).chunk(2, dim=-1)
        if self.gate is not None:
            opening = torch.where(self.gate < 0, -self.gate, self.gate).float()  # unlike `abs`, it has a slope at zero
            to_write = to_write - (opening + _LEAST_GATE).log()
        follows_input = F.pad(tokens[..., :-1], (1, 0), value=NO_TOKEN) == inputs
        scores = scores + torch.where(tokens == NO_TOKEN, to_write, to_go_on * follows_input)
        visible = memory.visible_to(blocks)[:, 0]
        return CopyAttention(scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1), tokens)
