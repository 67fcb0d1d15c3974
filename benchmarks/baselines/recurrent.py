"""Holds ContextPretrain (Mehri et al., 2019): a hierarchical recurrent encoder, here with dbert's packed decoder."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.baselines.training import Baseline
from dbert.data.frequencies import reply_token_counts
from dbert.data.mixture import Mixture
from dbert.model.config import DialogBertConfig
from dbert.model.memory import Memory
from dbert.model.networks import Decoder
from dbert.model.packed import GatheredBlocks, Packed, PackedMemory
from dbert.model.vocabulary_loss import cross_entropies, summed_cross_entropy
from dbert.packing.batch import Batch, Blocks
from dbert.packing.collate import collate
from dbert.packing.samples import Samples


class BiLstm(nn.Module):
    """Runs a bidirectional LSTM on [sequences, longest, hidden]."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(hidden_size, hidden_size // 2, batch_first=True, bidirectional=True)

    def forward(self, inputs: Tensor, lengths: np.ndarray) -> tuple[Tensor, Tensor]:
        """Returns the state at each position, and the two directions' final states, concatenated."""
        packed = pack_padded_sequence(inputs, lengths.tolist(), batch_first=True, enforce_sorted=False)
        states, (final, _) = self.lstm(packed)
        return pad_packed_sequence(states, batch_first=True)[0], torch.cat(tuple(final), dim=-1)


class ContextPretrain(Baseline):
    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__(like)
        self.tokens, self.dropout = nn.Embedding(like.vocab_size, like.hidden_size), nn.Dropout(like.dropout)
        self.utterance_encoder, self.context_encoder = BiLstm(like.hidden_size), BiLstm(like.hidden_size)
        self.query, self.inconsistency = nn.Linear(like.hidden_size, like.hidden_size), nn.Linear(like.hidden_size, 1)
        self.decoder = Decoder(replace(like, token_turns=0, copying=False))
        for matrix in (parameter for parameter in self.decoder.parameters() if parameter.ndim > 1):
            nn.init.normal_(matrix, std=like.initializer_range)
        if self.decoder.ngrams:
            nn.init.zeros_(self.decoder.ngrams.weight)

    def start_from(self, data: Mixture) -> None:
        self.decoder.start_from_frequencies(reply_token_counts(data))

    def reply_losses(self, samples: Samples) -> Tensor:
        batch = collate(samples, token_turns=0, roles={}).to(self.device)
        _, contexts = self._turn_vectors(samples, batch)
        losses = self.decoder(*self._decoder_inputs(samples, batch, contexts), cross_entropies)
        return Packed(batch.replies).sum_per_sequence(losses)

    def training_loss(self, samples: Samples) -> Tensor:
        batch = collate(samples, token_turns=0, roles={}).to(self.device)
        vectors, contexts = self._turn_vectors(samples, batch)
        summed = self.decoder(*self._decoder_inputs(samples, batch, contexts), summed_cross_entropy)
        loss = summed / batch.counts.reply_tokens
        if not samples.is_long.any():
            return loss
        turns = self._context_blocks(samples).pad_indices(batch.windows.sources)[samples.is_long]
        return loss + self._pretraining_loss(vectors, turns, samples.context_lengths[samples.is_long])

    def _context_blocks(self, samples: Samples) -> GatheredBlocks:
        return GatheredBlocks(Blocks.per_sequence(samples.context_lengths).to(self.device))

    def _turn_vectors(self, samples: Samples, batch: Batch) -> tuple[Tensor, Tensor]:
        """Returns a vector for each distinct turn, and the same vectors as [contexts, longest, hidden]."""
        embedded = Packed(batch.turns).per_sequence.pad(self.dropout(self.tokens(batch.turn_tokens)))
        _, vectors = self.utterance_encoder(embedded, samples.turn_lengths[np.unique(samples.context_turns)])
        return vectors, self._context_blocks(samples).pad(vectors[batch.windows.sources])

    def _decoder_inputs(
        self, samples: Samples, batch: Batch, contexts: Tensor
    ) -> tuple[Tensor, Packed, Memory, Tensor]:
        states, _ = self.context_encoder(self.dropout(contexts), samples.context_lengths)
        memory = Memory(self._context_blocks(samples).unpad(states), PackedMemory(batch.memories))
        return batch.reply_inputs, Packed(batch.replies), memory, batch.reply_targets

    def _pretraining_loss(self, vectors: Tensor, turns: Tensor, lengths: np.ndarray) -> Tensor:
        """Replaces a turn of each context at random. Sums the losses of finding it and of retrieving the true turn."""
        rows, counts = torch.arange(len(turns), device=self.device), torch.from_numpy(lengths).to(self.device)
        places = (torch.rand(len(turns), device=self.device) * counts).long()
        shown = turns.index_put((rows, places), torch.randint_like(rows, len(vectors)))
        states, _ = self.context_encoder(self.dropout(vectors[shown]), lengths)
        is_padding = torch.arange(states.shape[1], device=self.device) >= counts[:, None]
        replaced_logits = self.inconsistency(states)[..., 0].masked_fill(is_padding, -torch.inf)
        matches = self.query(states[rows, places]) @ vectors.T
        return F.cross_entropy(replaced_logits.float(), places) + F.cross_entropy(matches.float(), turns[rows, places])
