"""The three losses. Each is a sum over its batch; the trainer divides by the whole step's counts."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dbert.model.config import DialogBertConfig
from dbert.model.layout import Padding, mean_of_each
from dbert.model.settings import Form
from dbert.ops import dorn_loss, gather_rows, sum_rows
from dbert.packing.batch import MaskedView, ShuffledView


class MaskedUtteranceRegression(nn.Module):
    """Eq. 6 and 7, as a mean over the vector's elements."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.standardizes = form == "improved"
        self.converter = nn.Linear(hidden_size, hidden_size)

    def forward(self, context_states: Tensor, turn_vectors: Tensor, view: MaskedView) -> Tensor:
        vectors = turn_vectors.detach().float()
        if self.standardizes:  # a raw target is easiest to predict when all turns get one vector
            deviations = vectors - _mean_of_its_pack(vectors, view)
            vectors = deviations / (_mean_of_its_pack(deviations.square(), view).sqrt() + 1e-5)
        predicted = self.converter(context_states.index_select(0, view.rows))
        errors = F.mse_loss(predicted.float(), vectors[view.turns], reduction="none").mean(-1)
        return (errors * (view.turns >= 0)).sum()


def _mean_of_its_pack(rows: Tensor, view: MaskedView) -> Tensor:
    """For each turn."""
    sizes = view.pack_sums.term_offsets.diff().clamp(min=1)
    return (sum_rows(rows, view.pack_sums) / sizes[:, None])[view.turn_packs]


class MaskedUtteranceRetrieval(nn.Module):
    """Mehri et al. (2019). The candidates are the context turns of the hidden turn's pack."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden_size, hidden_size)

    def forward(self, context_states: Tensor, turn_vectors: Tensor, view: MaskedView) -> Tensor:
        queries = self.query(context_states.index_select(0, view.rows))
        scores = (queries * queries.shape[-1] ** -0.5 @ turn_vectors.T).float()
        scores = scores.masked_fill(view.turn_packs[view.turns, None] != view.turn_packs, -math.inf)
        return F.cross_entropy(scores, view.turns, ignore_index=-1, reduction="sum")


class DistributedOrderRanking(nn.Module):
    """DORN, Eq. 8-11. The pairwise sum of Eq. 8 is (W h_i) . mean_j(h_j), which is linear in the context's length."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.scale = hidden_size**-0.5 if form == "improved" else 1.0
        self.projection = nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, context_states: Tensor, view: ShuffledView) -> Tensor:
        states = gather_rows(context_states, view.rows)
        projected = self.projection(states)
        return dorn_loss(projected, states.to(projected.dtype), view.gold_scores, view.offsets, self.scale).sum()

    def scores(self, context_states: Tensor, layout: Padding) -> Tensor:
        """Eq. 8, as [contexts, longest]. A turn that was said later scores higher, and padding highest."""
        projected, mean = layout.pad(self.projection(context_states)), mean_of_each(context_states, layout)
        return (self.scale * (projected.float() * mean[:, None]).sum(-1)).masked_fill(~layout.mask, math.inf)


class UtteranceOrderClassification(nn.Module):
    """Sun et al. (2019): from the mean of a context's states, one class among all permutations of all lengths."""

    def __init__(self, hidden_size: int, context_turns: int) -> None:
        super().__init__()
        self.context_turns = context_turns
        self.classifier = nn.Linear(hidden_size, sum(math.factorial(turns + 1) for turns in range(context_turns)))

    def forward(self, context_states: Tensor, view: ShuffledView) -> Tensor:
        places = torch.arange(self.context_turns, device=context_states.device)
        lengths = view.offsets.diff()[:, None].clamp(max=self.context_turns)  # padding may be longer
        is_turn = places < lengths  # [contexts, context turns]
        rows = (view.offsets[:-1, None] + places) * is_turn
        states = gather_rows(context_states, view.rows)[rows]
        logits = self.classifier((states * is_turn[..., None]).sum(1) / lengths.clamp(min=1))

        # Shorter contexts' classes come first, and those of one length are in lexicographic order (the Lehmer code).
        gold, factorials = view.gold_scores[rows].masked_fill(~is_turn, math.inf), places.clamp(min=1).cumprod(0)
        smaller_later = (gold[:, :, None] > gold[:, None, :]).triu(1).sum(-1)
        rank = (smaller_later * factorials[(lengths - 1 - places).clamp(min=0)]).sum(1)
        losses = F.cross_entropy(logits.float(), (factorials * is_turn)[:, 1:].sum(1) + rank, reduction="none")
        return (losses * (is_turn & (gold > 0)).any(1)).sum()


def mur_head(config: DialogBertConfig) -> nn.Module | None:
    if config.mur_head == "retrieval":
        return MaskedUtteranceRetrieval(config.hidden_size)
    return MaskedUtteranceRegression(config.hidden_size, config.mur_head) if config.mur_head else None


def duor_head(config: DialogBertConfig) -> nn.Module | None:
    if config.duor_head == "classification":
        return UtteranceOrderClassification(config.hidden_size, config.context_turns)
    return DistributedOrderRanking(config.hidden_size, config.duor_head) if config.duor_head else None
