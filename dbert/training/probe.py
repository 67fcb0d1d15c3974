"""Times a few steps and a validation for `--probe`, and estimates the whole run's time from them."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from statistics import fmean

import psutil
import torch

from dbert.console.durations import clock_time
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import Loader
from dbert.training.settings.plan import Plan
from dbert.training.settings.schedule import Schedule
from dbert.training.validation import Validator
from dbert.training.zero.engine import Engine

_FEWEST_STEPS, _MOST_STEPS, _SECONDS_TIMED = 3, 50, 10.0


@dataclass(frozen=True)
class TimeEstimate:
    start_seconds: float
    step_seconds: float
    steps: int
    validation_seconds: float
    validations: int

    @property
    def seconds(self) -> float:
        return self.start_seconds + self.steps * self.step_seconds + self.validations * self.validation_seconds

    def __str__(self) -> str:
        return (
            f"Timed here: {self.start_seconds:.0f} s to start, {self.steps:,} x {self.step_seconds:.3g} s of steps"
            + f", and {self.validations:,} x {self.validation_seconds:.3g} s of validation" * bool(self.validations)
            + f"\nEstimated time: {clock_time(self.seconds)}"
        )


def estimate_time(
    plan: Plan, loader: Loader, engine: Engine, validator: Validator | None, ranks: Ranks, on_step: Callable[[], None]
) -> TimeEstimate:
    """Estimates what is left of the run, without its checkpoints, which are uploaded in the background."""
    schedule, start_seconds = plan.schedule, time.time() - psutil.Process().create_time()
    first, *later = _time_steps(schedule, loader, engine, ranks, on_step)
    step_seconds = fmean(later or [first])
    started_at, validations = time.perf_counter(), 0
    if validator:
        validator.rehearse(engine.state)
        validations = sum(schedule.is_due(step, plan.validation.every) for step in schedule.steps)
    start_seconds += max(first - step_seconds, 0)  # the first step also warms up caches and allocators
    return TimeEstimate(start_seconds, step_seconds, len(schedule.steps), time.perf_counter() - started_at, validations)


def _time_steps(
    schedule: Schedule, loader: Loader, engine: Engine, ranks: Ranks, on_step: Callable[[], None]
) -> list[float]:
    """Returns the seconds of each of the run's next few steps, with the wait for their data."""
    seconds, started_at = list[float](), time.perf_counter()
    with closing(loader.batches(schedule)) as batches:
        for batch in batches:
            engine.step(batch, schedule.lr(batch.step), is_logged=False)
            torch.get_device_module(ranks.device).synchronize()
            seconds.append(time.perf_counter() - started_at - sum(seconds))
            on_step()
            has_enough = len(seconds) >= _FEWEST_STEPS and sum(seconds[1:]) >= _SECONDS_TIMED
            if any(ranks.any_of(has_enough or len(seconds) == _MOST_STEPS)):
                break
    return seconds
