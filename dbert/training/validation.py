"""Scores a plain fp32 copy of the model on a fixed set of packs, which the ranks share out.

Never through the engine: at ZeRO-3 each forward pass is a collective, and ranks have unequal shares.
"""

import math
from collections.abc import Callable
from dataclasses import astuple
from functools import cached_property
from itertools import islice

from dbert.checkpoint.format import Score
from dbert.data.order import part_of
from dbert.data.split import Split
from dbert.evaluation.perplexity import HeldOutPacks, LossSums, scorer
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.responder import Responder
from dbert.model.config import DialogBertConfig
from dbert.model.pretraining import model_from_weights
from dbert.training.monitor import Monitor
from dbert.training.ranks import Ranks
from dbert.training.settings import Settings
from dbert.training.zero_state import ZeroState

_SAMPLE_DIALOGUES = 8


class Validator:
    def __init__(
        self,
        split: Split,
        settings: Settings,
        packs_at_once: int,
        model: DialogBertConfig,
        ranks: Ranks,
        heartbeat: Callable[[], None],
    ) -> None:
        self._split, self._packs_at_once, self._model, self._ranks = split, packs_at_once, model, ranks
        self._heartbeat = heartbeat
        scored = range(min(split.manifest.totals.packs, settings.validate_packs))
        with ranks.together():
            self._packs = HeldOutPacks.read(split, part_of(scored, ranks.index, ranks.count))
            shows_samples = settings.sample_replies and ranks.is_first
            self._samples = list(islice(split.dialogues(), _SAMPLE_DIALOGUES)) if shows_samples else []

    def validate(self, step: int, state: ZeroState, monitor: Monitor) -> Score | None:
        """None if the score is not finite."""
        model = model_from_weights(self._model, state.weights())
        own_sums = self._packs.losses(scorer(model), self._packs_at_once, on_batch=self._heartbeat).sums
        sums = LossSums(*self._ranks.add_up(astuple(own_sums)))
        has_wrong_contexts = self._split.manifest.totals.packs > 1
        score = Score(perplexity=sums.perplexity, context_gain=sums.context_gain if has_wrong_contexts else None)
        monitor.log_score(step, score)
        if self._samples:
            contexts = [dialogue[:-1][-self._model.context_turns :] for dialogue in self._samples]
            monitor.log_replies(step, contexts, Responder(model, self._processor).reply(contexts))
        return score if math.isfinite(score.perplexity + (score.context_gain or 0)) else None

    @cached_property
    def _processor(self) -> DialogBertProcessor:
        return DialogBertProcessor.of(self._split.tokenizer, self._model)
