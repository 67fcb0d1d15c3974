"""The three networks of Figure 1: tokens to turn vectors, turn vectors to a context, a context to a reply."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from dbert.model.config import DialogBertConfig
from dbert.model.layers import Memory, Transformer, layer_norm
from dbert.model.layout import Layout, Padded, mean_of_each
from dbert.model.vocabulary_loss import cross_entropies, summed_cross_entropy


class UtteranceEncoder(nn.Module):
    """Eq. 1 and 2."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.pooling = config.turn_pooling
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.transformer = Transformer(config, config.max_turn_tokens)

    def forward(self, tokens: Tensor, layout: Layout) -> Tensor:
        """-> [turns, hidden]"""
        states = self.transformer(self.tokens(tokens), layout.positions, layout)
        return mean_of_each(states, layout) if self.pooling == "mean" else layout.pad(states)[:, 0]


class ContextEncoder(nn.Module):
    """Eq. 3. Turn vectors come without positions, so that a shuffled context keeps no trace of its true order."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.counts_from_latest = config.context_positions == "from_latest"
        self.transformer = Transformer(config, config.context_turns)

    def forward(self, turn_vectors: Tensor, layout: Layout) -> Tensor:
        positions = layout.positions_from_end if self.counts_from_latest else layout.positions
        return self.transformer(turn_vectors, positions, layout)


class Decoder(nn.Module):
    """Eq. 4, with BERT's output head, which shares the token embeddings."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.transformer = Transformer(config, config.max_turn_tokens, is_decoder=True)
        self.head = nn.Sequential(nn.Linear(config.hidden_size, config.hidden_size), nn.GELU(), layer_norm(config))
        self.vocabulary_bias = nn.Parameter(torch.zeros(config.vocab_size))

    @torch.no_grad()
    def start_from_frequencies(self, token_counts: Tensor) -> None:
        """Adam moves a bias by about one learning rate a step, so it would need thousands of steps to get there."""
        smoothed = token_counts + 0.1
        self.vocabulary_bias.copy_((smoothed / smoothed.mean()).log())

    def forward(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """Eq. 5, summed over packed `targets`. ZeRO-3 gathers a module's weights for its `forward` alone."""
        states = self.states(tokens, layout, memory)
        return summed_cross_entropy(states, self.tokens.weight, self.vocabulary_bias, targets)

    def token_losses(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """The terms of that sum, for scoring."""
        return cross_entropies(self.states(tokens, layout, memory), self.tokens.weight, self.vocabulary_bias, targets)

    def next_logits(self, tokens: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """[replies, tokens] -> [replies, tokens, vocabulary]. The tokens follow those in the cache, and join them."""
        states = self.states(tokens, Padded(torch.ones_like(tokens, dtype=torch.bool)), memory, cache)
        return F.linear(states, self.tokens.weight, self.vocabulary_bias)

    def states(
        self, tokens: Tensor, layout: Layout, memory: Memory, cache: EncoderDecoderCache | None = None
    ) -> Tensor:
        positions = layout.positions if cache is None else layout.positions + cache.get_seq_length()
        return self.head(self.transformer(self.tokens(tokens), positions, layout, memory, cache))
