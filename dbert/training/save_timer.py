"""Decides when a checkpoint is due."""

import math
import time

from dbert.checkpoint.format import Score
from dbert.training.settings.flags import Intervals


class SaveTimer:
    """A save falls due by steps, by minutes or by a new best score, and stays due until it has begun."""

    def __init__(self, intervals: Intervals, step: int, best_perplexity: float) -> None:
        self._intervals, self._best_perplexity = intervals, best_perplexity
        self.reset(step, None)

    def reset(self, step: int, score: Score | None) -> None:
        self._saved_step, self._saved_at = step, time.monotonic()
        self._best_perplexity = min(self._best_perplexity, score.perplexity if score else math.inf)

    def is_due(self, step: int) -> bool:
        """Answers by this rank's own clock, so the caller must make the ranks agree."""
        every, minutes = self._intervals.save_every, (time.monotonic() - self._saved_at) / 60
        return step // every > self._saved_step // every or minutes >= self._intervals.save_minutes

    def is_best(self, score: Score | None) -> bool:
        return score is not None and score.perplexity < self._best_perplexity
