"""The three losses. Each is a sum over its batch; the trainer divides by the whole step's counts."""

import math
from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from dbert.batch import MaskedView, ShuffledView
from dbert.errors import UserError
from dbert.model.config import Form
from dbert.model.layout import Gathered, Padding, mean_of_each
from dbert.ops import dorn_loss


@dataclass(frozen=True)
class ObjectiveSettings:
    """The weights of Eq. 12. A weight of 0 switches an objective off.

    Args:
        nug: Next utterance generation.
        mur: Masked utterance regression.
        duor: Distributed utterance order ranking.
        form: The paper's objectives, or the improved ones (MUR's target standardised within its pack, DORN's scores
            divided by the root of the width). By default the same as --model.form.
    """

    nug: float = 1.0
    mur: float = 1.0
    duor: float = 1.0
    form: Form | None = None

    def __post_init__(self) -> None:
        if not self.weights or not all(0 < weight < math.inf for weight in self.weights.values()):
            raise UserError("--objectives.nug, .mur and .duor must be 0 or more, and one of them above 0")

    @property
    def weights(self) -> dict[str, float]:
        """Of the objectives that are on."""
        return {name: weight for name in ("nug", "mur", "duor") if (weight := getattr(self, name))}

    @property
    def heads(self) -> dict[str, Form | None]:
        """The fields of the model's config that give it a head for each objective that is on."""
        return {f"{name}_head": self.form if name in self.weights else None for name in ("mur", "duor")}


class MaskedUtteranceRegression(nn.Module):
    """Eq. 6 and 7, as a mean over the vector's elements."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.standardizes = form == "improved"
        self.converter = nn.Linear(hidden_size, hidden_size)

    def forward(self, context_states: Tensor, turn_vectors: Tensor, view: MaskedView) -> Tensor:
        vectors = turn_vectors.detach().float()
        targets = vectors[view.turns]
        if self.standardizes:  # a raw target is easiest to predict when all turns get one vector
            packs = Gathered(view.turns_by_pack)
            context_turns = vectors[:-1]  # the last is the mask turn
            mean = mean_of_each(context_turns, packs)
            deviations = packs.unpad(packs.pad(context_turns) - mean[:, None])
            std = mean_of_each(deviations.square(), packs).sqrt()
            targets = (targets - mean[view.packs]) / (std[view.packs] + 1e-5)
        predicted = self.converter(context_states.index_select(0, view.rows))
        return F.mse_loss(predicted.float(), targets, reduction="none").mean(-1).sum()


class DistributedOrderRanking(nn.Module):
    """DORN, Eq. 8-11. The pairwise sum of Eq. 8 is (W h_i) . mean_j(h_j), which is linear in the context's length."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.scale = hidden_size**-0.5 if form == "improved" else 1.0
        self.projection = nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, context_states: Tensor, view: ShuffledView) -> Tensor:
        states = context_states[len(context_states) - len(view.gold_scores) :]
        projected = self.projection(states)
        return dorn_loss(projected, states.to(projected.dtype), view.gold_scores, view.offsets, self.scale).sum()

    def scores(self, context_states: Tensor, layout: Padding) -> Tensor:
        """Eq. 8, as [contexts, longest]. A turn that was said later scores higher, and padding highest."""
        projected, mean = layout.pad(self.projection(context_states)), mean_of_each(context_states, layout)
        return (self.scale * (projected.float() * mean[:, None]).sum(-1)).masked_fill(~layout.mask, math.inf)
