"""The training loop: fetch, step, log, validate, save."""

import logging
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from dbert.checkpoint.format import Progress
from dbert.training.engine import Engine
from dbert.training.feed import Feed
from dbert.training.monitor import Monitor
from dbert.training.saving import Saver
from dbert.training.schedule import Intervals, Schedule
from dbert.training.validation import Validator

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loop:
    schedule: Schedule
    intervals: Intervals
    feed: Feed
    engine: Engine
    monitor: Monitor
    validator: Validator | None
    saver: Saver

    def steps(self) -> Generator[Progress, None, None]:
        """Trains, and yields after each step."""
        progress = self.schedule.start
        with self.monitor, closing(self.feed.work(self.schedule)) as fetched:
            for work in fetched:
                step, score = work.step, None
                outcome = self.engine.step(work, self.schedule.lr(step))
                samples = progress.samples + work.counts.samples
                progress = Progress(step=step, packs=self.schedule.positions(step).stop, samples=samples)

                self.monitor.count(work)
                if self._is_due(step, self.intervals.log_every):
                    self.monitor.log_step(step, outcome)
                with self.monitor.paused():
                    if self.validator and self._is_due(step, self.intervals.validate_every):
                        score = self.validator.score(self.engine.state)
                        self.monitor.log_score(step, score)
                    if self._is_due(step, self.intervals.save_every):
                        self.monitor.flush()  # so that the curves reach as far as any checkpoint
                        logger.info("step %d: saved %s", step, self.saver.save(progress, score))
                yield progress

    def _is_due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.schedule.last_step
