"""Defines the objectives. Each loss is a sum over its batch, which the trainer divides by the whole step's count.

A new objective needs an entry in `OBJECTIVES`, a weight in `settings.py`, and any parameters in `heads.py`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.layout import BlockLayout, mean_pool
from dbert.model.packed_passes import EncodedBatch, candidate_vectors, context_vectors, decoder_inputs
from dbert.model.vocabulary_loss import summed_cross_entropy
from dbert.ops import dorn_loss, gather_rows, sum_rows
from dbert.packing.batch import Batch, Counts, MaskedView, ShuffledView

CONTRAST_SCALE = 14.0  # turns a cosine into a logit


@dataclass(frozen=True)
class Objective:
    loss: Callable[[DialogBert, Batch, EncodedBatch], Tensor]
    mean_over: str  # a field of `Counts`
    multiply_adds: Callable[[Counts, DialogBertConfig], int]  # of its forward pass, beyond encoding the contexts' turns
    view: Literal["masked", "shuffled", "candidates"] | None = None  # the optional part of the batch that it reads


def next_utterance_generation(model: DialogBert, batch: Batch, encoded: EncodedBatch) -> Tensor:
    """Returns the replies' negative log-likelihood (Eq. 5)."""
    return model.decoder(*decoder_inputs(model, batch, encoded), summed_cross_entropy)


def masked_utterance_regression(model: DialogBert, batch: Batch, encoded: EncodedBatch) -> Tensor:
    """Returns the error in predicting each hidden turn's vector (Eq. 6 and 7), as a mean over the vector's elements."""
    view = batch.masked
    assert view
    if model.config.mur_head == "retrieval":
        return _masked_utterance_retrieval(model, view, encoded)
    vectors = encoded.turn_vectors.detach().float()
    if model.config.mur_head == "improved":  # a raw target is easiest to predict when all turns get one vector
        deviations = vectors - _pack_means(vectors, view)
        vectors = deviations / (_pack_means(deviations.square(), view).sqrt() + 1e-5)
    predicted = model.get_submodule("mur.converter")(encoded.context_states.index_select(0, view.rows))
    errors = F.mse_loss(predicted.float(), vectors[view.turns], reduction="none").mean(-1)
    return (errors * (view.turns >= 0)).sum()


def _pack_means(turn_rows: Tensor, view: MaskedView) -> Tensor:
    """Returns, for each turn, the mean over the turns of its pack."""
    sizes = view.pack_sums.term_offsets.diff().clamp(min=1)
    return (sum_rows(turn_rows, view.pack_sums) / sizes[:, None])[view.turn_packs]


def _masked_utterance_retrieval(model: DialogBert, view: MaskedView, encoded: EncodedBatch) -> Tensor:
    """Returns the loss of picking each hidden turn out of its pack's context turns (Mehri et al., 2019)."""
    queries = model.get_submodule("mur.query")(encoded.context_states.index_select(0, view.rows))
    scores = (queries * queries.shape[-1] ** -0.5 @ encoded.turn_vectors.T).float()
    scores = scores.masked_fill(view.turn_packs[view.turns, None] != view.turn_packs, -math.inf)
    return F.cross_entropy(scores, view.turns, ignore_index=-1, reduction="sum")


def distributed_order_ranking(model: DialogBert, batch: Batch, encoded: EncodedBatch) -> Tensor:
    """Returns the divergence of DORN's ranking of each shuffled context from the true order (Eq. 8 to 11)."""
    view = batch.shuffled
    assert view
    states = gather_rows(encoded.context_states, view.rows)
    if not model.config.can_order_turns:
        return _order_classification(model, view, states)
    projected, scale = model.get_submodule("duor.projection")(states), _dorn_scale(model.config)
    return dorn_loss(projected, states.to(projected.dtype), view.gold_scores, view.offsets, scale).sum()


def dorn_scores(model: DialogBert, context_states: Tensor, layout: BlockLayout) -> Tensor:
    """Returns Eq. 8 as [contexts, longest]. A turn that was said later scores higher, and padding highest.

    The equation's sum over pairs is (W h_i) . mean_j(h_j), which is linear in the context's length.
    """
    projected = layout.pad(model.get_submodule("duor.projection")(context_states))
    scores = (projected.float() * mean_pool(context_states, layout)[:, None]).sum(-1)
    return (_dorn_scale(model.config) * scores).masked_fill(~layout.mask, math.inf)


def _dorn_scale(config: DialogBertConfig) -> float:
    return config.hidden_size**-0.5 if config.duor_head == "improved" else 1.0


def _order_classification(model: DialogBert, view: ShuffledView, states: Tensor) -> Tensor:
    """Returns the loss of naming each context's permutation from the mean of its states (Sun et al., 2019)."""
    places = torch.arange(model.config.context_turns, device=states.device)
    lengths = view.offsets.diff()[:, None].clamp(max=len(places))  # padding may be longer
    is_turn = places < lengths  # [contexts, context turns]
    rows = (view.offsets[:-1, None] + places) * is_turn
    logits = model.get_submodule("duor.classifier")((states[rows] * is_turn[..., None]).sum(1) / lengths.clamp(min=1))

    # Shorter contexts' classes come first, and those of one length are in lexicographic order (the Lehmer code).
    gold, factorials = view.gold_scores[rows].masked_fill(~is_turn, math.inf), places.clamp(min=1).cumprod(0)
    smaller_later = (gold[:, :, None] > gold[:, None, :]).triu(1).sum(-1)
    rank = (smaller_later * factorials[(lengths - 1 - places).clamp(min=0)]).sum(1)
    losses = F.cross_entropy(logits.float(), (factorials * is_turn)[:, 1:].sum(1) + rank, reduction="none")
    return (losses * (is_turn & (gold > 0)).any(1)).sum()


def reply_contrast(model: DialogBert, batch: Batch, encoded: EncodedBatch) -> Tensor:
    """Returns the InfoNCE loss of picking each context's reply out of the replies in a few packs of its step."""
    view = batch.candidates
    assert view
    contexts, candidates = context_vectors(model, view, encoded), candidate_vectors(model, view, encoded)
    logits = (CONTRAST_SCALE * contexts @ candidates.T).float()
    # On a backbone, a context starts with the very vector of its last turn. Pushing the two apart wrecks the rest.
    is_choice = view.is_choice(with_previous=not model.config.backbone)
    losses = -logits.masked_fill(~is_choice, -math.inf).log_softmax(-1).diagonal()
    return (losses * (view.contexts.sources >= 0)).sum()


def encoder_weights(config: DialogBertConfig, layers: int) -> int:
    """Counts the weights in the matrices of so many encoder layers, each of which is a multiply-add for each row."""
    return layers * config.hidden_size * (4 * config.hidden_size + 2 * config.intermediate_size)


def _nug_multiply_adds(counts: Counts, config: DialogBertConfig) -> int:
    square, layers = config.hidden_size**2, config.num_hidden_layers
    head = (1 + config.copying) * square + config.hidden_size * config.vocab_size
    memory_rows = counts.context_turns + bool(config.token_turns) * counts.turn_tokens
    return (
        counts.context_turns * encoder_weights(config, config.context_depth)
        + counts.reply_tokens * (encoder_weights(config, layers) + head)
        + (counts.reply_tokens + memory_rows) * layers * 2 * square  # cross-attention
    )


def _mur_multiply_adds(counts: Counts, config: DialogBertConfig) -> int:
    encoding = counts.long_context_turns * encoder_weights(config, config.context_depth)
    return encoding + counts.long_contexts * config.hidden_size**2


def _duor_multiply_adds(counts: Counts, config: DialogBertConfig) -> int:
    return counts.long_context_turns * (encoder_weights(config, config.context_depth) + config.hidden_size**2)


def _contrast_multiply_adds(counts: Counts, config: DialogBertConfig) -> int:
    encoding = counts.last_turn_tokens * encoder_weights(config, config.num_hidden_layers)
    return encoding + counts.samples * 2 * config.hidden_size**2


OBJECTIVES = {
    "nug": Objective(next_utterance_generation, "reply_tokens", _nug_multiply_adds),
    "mur": Objective(masked_utterance_regression, "long_contexts", _mur_multiply_adds, view="masked"),
    "duor": Objective(distributed_order_ranking, "long_contexts", _duor_multiply_adds, view="shuffled"),
    "contrast": Objective(reply_contrast, "samples", _contrast_multiply_adds, view="candidates"),
}
