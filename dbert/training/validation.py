"""Scores a plain fp32 copy of the model on a fixed set of packs, which the ranks share out.

Never through the engine: at ZeRO-3 each forward pass is a collective, and ranks have unequal shares.
"""

from dataclasses import astuple

from dbert.checkpoint.format import Score
from dbert.data.order import part_of
from dbert.data.split import Split
from dbert.evaluation.perplexity import HeldOutPacks, LossSums
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.training.ranks import Ranks
from dbert.training.zero_state import ZeroState


class Validator:
    def __init__(
        self, split: Split, most_packs: int, packs_at_once: int, model: DialogBertConfig, ranks: Ranks
    ) -> None:
        self._packs_at_once, self._model, self._ranks = packs_at_once, model, ranks
        packs = split.manifest.totals.packs
        self._has_wrong_contexts = packs > 1
        with ranks.together():
            self._packs = HeldOutPacks.read(split, part_of(range(min(packs, most_packs)), ranks.index, ranks.count))

    def score(self, state: ZeroState) -> Score:
        mine = self._packs.loss_sums(model_from_weights(self._model, state.weights()), self._packs_at_once)
        sums = LossSums(*self._ranks.add_up(astuple(mine)))
        return Score(perplexity=sums.perplexity, context_gain=sums.context_gain if self._has_wrong_contexts else None)
