"""Runs the model's networks on a packed batch."""

from dataclasses import dataclass

from torch import Tensor

from dbert.model.dialogbert import DialogBert
from dbert.model.memory import Memory
from dbert.model.packed import Packed, PackedMemory
from dbert.model.vocabulary_loss import cross_entropies
from dbert.ops import gather_rows
from dbert.packing.batch import Batch, CandidateView


@dataclass(frozen=True)
class EncodedBatch:
    token_states: Tensor  # [turn tokens, hidden]
    turn_vectors: Tensor  # [turns, hidden]
    context_states: Tensor  # [context rows, hidden]: every view of every context


def encode_batch(model: DialogBert, batch: Batch) -> EncodedBatch:
    """Encodes all turns, and then all views of all contexts, in one call to each encoder."""
    turn_vectors, token_states = model.utterance_encoder(batch.turn_tokens, Packed(batch.turns))
    windows = gather_rows(model.utterance_encoder.rescale(turn_vectors), batch.windows)
    context_states = model.context_encoder(windows, Packed(batch.views), batch.speakers)
    return EncodedBatch(token_states, turn_vectors, context_states)


def decoder_inputs(model: DialogBert, batch: Batch, encoded: EncodedBatch) -> tuple[Tensor, Packed, Memory, Tensor]:
    """Returns the replies' tokens, their layout, their memory and their targets, as `Decoder.forward` takes them."""
    memories = batch.memories
    turn_states = gather_rows(encoded.context_states, memories.turns)
    token_states = encoded.token_states if model.config.token_turns else None
    memory = Memory(turn_states, PackedMemory(memories), memories.tokens, token_states)
    return batch.reply_inputs, Packed(batch.replies), memory, batch.reply_targets


def context_vectors(model: DialogBert, view: CandidateView, encoded: EncodedBatch) -> Tensor:
    """Returns [samples, hidden]: the unit vector of each sample's context."""
    return model.unit_vectors("context", gather_rows(encoded.context_states, view.contexts))


def candidate_vectors(model: DialogBert, view: CandidateView, encoded: EncodedBatch) -> Tensor:
    """Returns [candidates, hidden]: the unit vector of each sample's reply, and then of each further negative."""
    return model.unit_vectors("reply", gather_rows(encoded.turn_vectors, view.candidates))


def reply_losses(model: DialogBert, batch: Batch) -> Tensor:
    """Returns each reply's negative log-likelihood (Eq. 5). The batch must not have fixed shapes."""
    losses = model.decoder(*decoder_inputs(model, batch, encode_batch(model, batch)), cross_entropies)
    return Packed(batch.replies).sum_per_sequence(losses)
