"""The training loop: fetch, step, log, validate, save, stop if asked."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from dbert.checkpoint.format import Progress
from dbert.training.engine import Engine
from dbert.training.feed import Feed
from dbert.training.monitor import Monitor
from dbert.training.ranks import Ranks
from dbert.training.saving import Saver
from dbert.training.schedule import Intervals, SaveTimer, Schedule
from dbert.training.signals import StopRequest
from dbert.training.validation import Validator


@dataclass(frozen=True)
class Loop:
    schedule: Schedule
    intervals: Intervals
    feed: Feed
    engine: Engine
    monitor: Monitor
    validator: Validator | None
    timer: SaveTimer
    saver: Saver
    ranks: Ranks

    def steps(self, stop: StopRequest) -> Generator[Progress, None, None]:
        """Trains, and yields after each step. When it ends, the last of them is saved."""
        progress = self.schedule.start
        with self.monitor, self.saver, closing(self.feed.work(self.schedule)) as fetched:
            for work in fetched:
                step, score = work.step, None
                outcome = self.engine.step(work, self.schedule.lr(step))
                samples = progress.samples + work.counts.samples
                progress = Progress(step=step, packs=self.schedule.positions(step).stop, samples=samples)

                self.monitor.count(work)
                if self.schedule.is_due(step, self.intervals.log_every):
                    self.monitor.log_step(step, outcome)

                is_last = step == self.schedule.last_step
                must_stop, is_save_due, is_saving = self.ranks.any_of(
                    stop.is_made and not is_last, self.timer.is_due(step), self.saver.is_busy
                )
                with self.monitor.paused():
                    if not is_saving:
                        self.saver.advance()
                    if self.validator and self.schedule.is_due(step, self.intervals.validate_every) and not must_stop:
                        score = self.validator.validate(step, self.engine.state, self.monitor)
                    # Weights that give nothing finite must not push the last sound ones out of those that are kept.
                    is_healthy = not self.engine.state.skipped_in_a_row
                    if is_last or must_stop or self.timer.is_best(score) or (is_save_due and is_healthy):
                        self.saver.begin(progress, score)
                        self.timer.reset(step, score)
                yield progress
                if must_stop:
                    return
