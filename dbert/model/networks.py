"""The three networks of Figure 1: tokens to turn vectors, turn vectors to a context, a context to a reply."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from dbert.model.cache import tokens_so_far
from dbert.model.config import DialogBertConfig
from dbert.model.copying import Pointer
from dbert.model.layers import Transformer, layer_norm
from dbert.model.layout import Layout, Padded, mean_of_each
from dbert.model.memory import Memory
from dbert.model.ngrams import NgramEmbedding
from dbert.model.precision import Embedding
from dbert.model.vocabulary_loss import cross_entropies, summed_cross_entropy
from dbert.packing.batch import NO_TOKEN


class UtteranceEncoder(nn.Module):
    """Eq. 1 and 2."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.pooling = config.turn_pooling
        self.tokens = Embedding(config.vocab_size, config.hidden_size)
        self.transformer = Transformer(config, config.max_turn_tokens, config.num_hidden_layers)

    def forward(self, tokens: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Each turn's vector, and each token's state."""
        states = layout.for_layers.unpad(self.transformer(self.tokens(tokens), layout.positions, layout))
        turns = layout.one_each
        return mean_of_each(states, turns) if self.pooling == "mean" else turns.pad(states)[:, 0], states


class ContextEncoder(nn.Module):
    """Eq. 3. Turn vectors come without positions, so that a shuffled context keeps no trace of its true order."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.counts_from_latest = config.context_positions == "from_latest"
        self.transformer = Transformer(config, config.context_turns, config.context_layers or config.num_hidden_layers)

    def forward(self, turn_vectors: Tensor, layout: Layout) -> Tensor:
        positions = layout.positions_from_end if self.counts_from_latest else layout.positions
        return layout.for_layers.unpad(self.transformer(turn_vectors, positions, layout))


class Decoder(nn.Module):
    """Eq. 4, with BERT's output head, which shares the token embeddings."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.tokens = Embedding(config.vocab_size, config.hidden_size)
        self.ngrams = NgramEmbedding(config.ngram_rows, config.hidden_size) if config.ngram_rows else None
        self.transformer = Transformer(config, config.max_turn_tokens, config.num_hidden_layers, is_decoder=True)
        self.head = nn.Sequential(nn.Linear(config.hidden_size, config.hidden_size), nn.GELU(), layer_norm(config))
        self.vocabulary_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.pointer = Pointer(config.hidden_size) if config.copying else None

    @torch.no_grad()
    def start_from_frequencies(self, token_counts: Tensor) -> None:
        self.vocabulary_bias.copy_(log_frequencies(token_counts))

    def forward(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """Eq. 5, summed over packed `targets`. ZeRO-3 gathers a module's weights for its `forward` alone."""
        states, copy_odds, log_written = self._predict(tokens, layout, memory, targets)
        return (
            summed_cross_entropy(states, self.tokens.weight, self.vocabulary_bias, targets, copy_odds)
            - log_written.sum()
        )

    def token_losses(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """The terms of that sum, for scoring."""
        states, copy_odds, log_written = self._predict(tokens, layout, memory, targets)
        return cross_entropies(states, self.tokens.weight, self.vocabulary_bias, targets, copy_odds) - log_written

    def next_logits(self, tokens: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """[replies, tokens] -> [replies, tokens, vocabulary]. The tokens follow those in the cache, and join them."""
        layout = Padded(torch.ones_like(tokens, dtype=torch.bool))
        positions = layout.positions if cache is None else layout.positions + cache.get_seq_length()
        states = self.transformer(self._embed(tokens, positions, cache), positions, layout, memory, cache)
        logits = F.linear(self.head(states), self.tokens.weight, self.vocabulary_bias)
        return self.pointer(states, tokens, layout, memory).added_to(logits) if self.pointer else logits

    def _embed(self, tokens: Tensor, positions: Tensor, cache: EncoderDecoderCache | None = None) -> Tensor:
        if not self.ngrams:
            return self.tokens(tokens)
        so_far = tokens if cache is None else tokens_so_far(cache, tokens, len(self.transformer.layers))
        return self.tokens(tokens) + self.ngrams(so_far, positions)

    def _predict(
        self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The head's states, log(copied(target) / written), and log(written); see `copying`."""
        inputs, blocks = self._embed(tokens, layout.positions), layout.for_layers
        states = self.transformer(inputs, layout.positions, layout, memory)
        # In blocks, since the padding of packed rows is zero, where LayerNorm's gradient is NaN in fp16.
        head_states = blocks.unpad(self.head(states))
        if not self.pointer:
            log_written = torch.zeros_like(targets, dtype=torch.float32)
            return head_states, log_written - torch.inf, log_written
        pointing = self.pointer(states, tokens, blocks, memory)
        wanted = memory.by_context(blocks.pad_indices(targets)[..., None])
        shares = torch.stack([pointing.log_share(token) for token in (wanted, NO_TOKEN)], dim=-1)
        log_copied, log_written = blocks.unpad(shares.view(*blocks.owners.shape, 2)).unbind(-1)
        return head_states, log_copied - log_written, log_written


def log_frequencies(token_counts: Tensor) -> Tensor:
    """For an output bias. Adam moves one by about a learning rate a step, so would need thousands to get there."""
    smoothed = token_counts + 0.1
    return (smoothed / smoothed.mean()).log()
