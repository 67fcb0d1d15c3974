"""Defines the three networks of the paper's Figure 1: the utterance encoder, the context encoder and the decoder."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import EncoderDecoderCache

from dbert.model.cache import tokens_so_far
from dbert.model.config import DialogBertConfig
from dbert.model.copying import Pointer
from dbert.model.layers import Transformer, layer_norm, stack_style
from dbert.model.layout import Padded, SequenceLayout, mean_pool
from dbert.model.memory import Memory
from dbert.model.ngrams import NgramEmbedding
from dbert.model.precision import Embedding
from dbert.model.speakers import SpeakerEmbedding, alternating_features
from dbert.packing.batch import NO_TOKEN


class Rescale(nn.Module):
    """Multiplies each feature by a weight of its own."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(size))

    def forward(self, rows: Tensor) -> Tensor:
        return rows * self.weight


class UtteranceEncoder(nn.Module):
    """Encodes each turn by itself (Eq. 1 and 2)."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.pooling = config.turn_pooling
        self.tokens = Embedding(config.vocab_size, config.hidden_size)
        self.transformer = _token_stack(config)
        # The other networks read its output through this, which evens out GPT-2's few huge features.
        self.rescale = Rescale(config.hidden_size) if config.backbone == "gpt2" else nn.Identity()

    def forward(self, tokens: Tensor, layout: SequenceLayout) -> tuple[Tensor, Tensor]:
        """Returns each turn's vector (its tokens' mean, or its `[CLS]` state), and each token's rescaled state."""
        states = layout.blocks.unpad(self.transformer(self.tokens(tokens), layout.positions, layout))
        turns = layout.per_sequence
        return mean_pool(states, turns) if self.pooling == "mean" else turns.pad(states)[:, 0], self.rescale(states)


class ContextEncoder(nn.Module):
    """Encodes turn vectors in their context (Eq. 3). They come without positions, so a shuffle hides their order."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.counts_from_latest = config.context_positions == "from_latest"
        style = stack_style(config, reads_tokens=False)
        self.transformer = Transformer(config, style, config.context_turns, config.context_depth)
        self.speakers = SpeakerEmbedding(len(config.role_names), config.hidden_size) if config.speakers else None

    def forward(self, turn_vectors: Tensor, layout: SequenceLayout, speaker_ids: Tensor | None = None) -> Tensor:
        """Returns each turn's state, which also tells the decoder who said it, and who replies."""
        if self.speakers:
            features = alternating_features(layout.positions_from_end) if speaker_ids is None else speaker_ids
            turn_vectors = turn_vectors + self.speakers(features)
        positions = layout.positions_from_end if self.counts_from_latest else layout.positions
        return layout.blocks.unpad(self.transformer(turn_vectors, positions, layout))


class Decoder(nn.Module):
    """Predicts a reply's tokens (Eq. 4), through an output head that shares the token embeddings."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.tokens = Embedding(config.vocab_size, config.hidden_size)
        self.ngrams = NgramEmbedding(config.ngram_rows, config.hidden_size) if config.ngram_rows else None
        self.transformer = _token_stack(config, is_decoder=True)
        hidden_layer = (
            [] if config.backbone == "gpt2" else [nn.Linear(config.hidden_size, config.hidden_size), nn.GELU()]
        )
        self.head = nn.Sequential(*hidden_layer, layer_norm(config))
        self.vocabulary_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.pointer = Pointer(config.hidden_size, is_gated=bool(config.backbone)) if config.copying else None

    @torch.no_grad()
    def start_from_frequencies(self, token_counts: Tensor) -> None:
        self.vocabulary_bias.copy_(log_frequencies(token_counts))

    def forward(
        self,
        tokens: Tensor,
        layout: SequenceLayout,
        memory: Memory,
        targets: Tensor,
        cross_entropy: Callable[..., Tensor],
    ) -> Tensor:
        """Returns the targets' negative log-likelihood (Eq. 5), summed or for each token, as `cross_entropy` gives it.

        That is a function of `vocabulary_loss.py`. It runs here because ZeRO-3 gathers weights for `forward` alone.
        """
        states, copy_odds, log_written = self._predict(tokens, layout, memory, targets)
        losses = cross_entropy(states, self.tokens.weight, self.vocabulary_bias, targets, copy_odds)
        return losses - log_written.sum_to_size(losses.shape)

    def next_logits(self, tokens: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """Returns [replies, tokens, vocabulary] logits for tokens that follow those in the cache, and caches them."""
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
        self, tokens: Tensor, layout: SequenceLayout, memory: Memory, targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns the head's states, log(copied(target) / written) and log(written), in the terms of `copying.py`."""
        inputs, blocks = self._embed(tokens, layout.positions), layout.blocks
        states = self.transformer(inputs, layout.positions, layout, memory)
        # In blocks, since the padding of packed rows is zero, where LayerNorm's gradient is NaN in fp16.
        head_states = blocks.unpad(self.head(states))
        if not self.pointer:
            log_written = torch.zeros_like(targets, dtype=torch.float32)
            return head_states, log_written - torch.inf, log_written
        attention = self.pointer(states, tokens, blocks, memory)
        wanted = memory.by_context(blocks.pad_indices(targets)[..., None])
        shares = torch.stack([attention.log_share(token) for token in (wanted, NO_TOKEN)], dim=-1)
        log_copied, log_written = blocks.unpad(shares.view(*blocks.segment_ids.shape, 2)).unbind(-1)
        return head_states, log_copied - log_written, log_written


def _token_stack(config: DialogBertConfig, is_decoder: bool = False) -> Transformer:
    style = stack_style(config, reads_tokens=True)
    return Transformer(config, style, config.max_turn_tokens, config.num_hidden_layers, is_decoder)


def log_frequencies(token_counts: Tensor) -> Tensor:
    """Returns the output bias of a unigram model, which Adam would need thousands of steps to reach."""
    smoothed = token_counts + 0.1
    return (smoothed / smoothed.mean()).log()
