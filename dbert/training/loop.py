"""Runs the training loop: fetch, step, log, validate, save, stop if asked."""

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from dbert.checkpoint.format import Progress
from dbert.errors import UserError
from dbert.training.cluster.ranks import Ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.loader import Loader
from dbert.training.monitor import Monitor
from dbert.training.saving import Saver, SaveTimer
from dbert.training.settings.schedule import Schedule
from dbert.training.validation import Validator
from dbert.training.zero.engine import Engine


@dataclass(frozen=True)
class Loop:
    schedule: Schedule
    log_every: int
    validate_every: int
    loader: Loader
    engine: Engine
    monitor: Monitor
    validator: Validator | None
    timer: SaveTimer
    saver: Saver
    ranks: Ranks

    def steps(self, stop: StopRequest) -> Generator[Progress, None, None]:
        """Trains, and yields after each step. When it ends, the last of them is saved."""
        progress = self.schedule.start
        with self.monitor, self.saver, closing(self.loader.batches(self.schedule)) as fetched:
            try:
                for batch in fetched:
                    is_logged = self.schedule.is_due(batch.step, self.log_every)
                    result = self.engine.step(batch, self.schedule.lr(batch.step), is_logged)
                    progress = progress.after(batch.drawn)
                    self.monitor.count(batch)
                    if is_logged:
                        self.monitor.log_step(progress, result)
                    must_stop = self._validate_and_save(progress, stop)
                    yield progress
                    if must_stop:
                        return
            except UserError:  # which all ranks raise together
                if progress != self.schedule.start and self.engine.is_healthy:
                    self.saver.rescue(progress)
                raise

    def _validate_and_save(self, progress: Progress, stop: StopRequest) -> bool:
        """Validates and saves, each if it is due, and returns whether any rank was asked to stop."""
        step, score = progress.step, None
        is_last = step == self.schedule.last_step
        wants_stop = stop.is_set and not is_last
        must_stop, is_save_due, is_saving = self.ranks.any_of(wants_stop, self.timer.is_due(step), self.saver.is_busy)
        with self.monitor.paused():
            if not is_saving:
                self.saver.advance()
            if self.validator and self.schedule.is_due(step, self.validate_every) and not must_stop:
                score = self.validator.validate(step, self.engine.state, self.monitor)
            if is_last or must_stop or self.timer.is_best(score) or (is_save_due and self.engine.is_healthy):
                self.saver.begin(progress, score)
                self.timer.reset(step, score)
        return must_stop
