"""Derives a step's packs and learning rate from its number. Steps count batches, skipped or not."""

import math
from dataclasses import dataclass, replace
from typing import Self

from dbert.checkpoint.format import CheckpointManifest, Progress, Rewarmup
from dbert.data.split import Totals
from dbert.training.settings.flags import ScheduleSettings


@dataclass(frozen=True)
class Schedule:
    packs_a_step: int
    last_step: int
    warmup_steps: int
    peak_lr: float
    start: Progress
    end_position: int
    decay: float = 1.0  # the share of the run over which the rate falls, if the warm-up leaves so much
    rewarmup: Rewarmup | None = None

    @classmethod
    def plan(cls, settings: ScheduleSettings, totals: Totals, start: Progress, mix_start: int = 0) -> Self:
        """Plans the steps from `start` to the end. Epochs count from `mix_start`, where the data was taken up."""
        assert settings.lr, "the plan resolves it"
        packs_a_step = totals.packs_for(settings.batch)
        if settings.steps:
            end_position = start.packs + (settings.steps - start.step) * packs_a_step
        else:
            end_position = mix_start + math.ceil((settings.epochs or 1) * totals.packs)
            packs_a_step = min(packs_a_step, end_position - mix_start)  # so that the ranks share a run of one step
        last_step = start.step + math.ceil((end_position - start.packs) / packs_a_step)
        warmup_steps = _in_steps(settings.warmup, last_step)
        return cls(packs_a_step, last_step, warmup_steps, settings.lr, start, end_position, settings.decay)

    @classmethod
    def after(cls, saved: CheckpointManifest | None, settings: ScheduleSettings, totals: Totals) -> Self:
        """Plans the rest of a run from its checkpoint, if any. A run that was made longer warms up again."""
        if not saved:
            return cls.plan(settings, totals, Progress())
        schedule = replace(cls.plan(settings, totals, saved.progress, saved.mix_start.packs), rewarmup=saved.rewarmup)
        if schedule.last_step <= saved.last_step:
            return schedule
        before = replace(schedule, last_step=saved.last_step, warmup_steps=_in_steps(settings.warmup, saved.last_step))
        step, peak = saved.progress.step, saved.rewarmup.peak if saved.rewarmup else None
        return replace(schedule, rewarmup=Rewarmup(step=step, lr=before.lr(step), peak=peak))

    @classmethod
    def branching(cls, parent: CheckpointManifest, settings: ScheduleSettings, totals: Totals, mix_start: int) -> Self:
        """Plans a branch, whose rate goes on from its parent's: it warms up to rise, and drops only for a new --lr."""
        own, step = cls.plan(settings, totals, parent.progress, mix_start), parent.progress.step
        parents = replace(
            own,
            last_step=parent.last_step,
            warmup_steps=_in_steps(parent.settings["warmup"], parent.last_step),
            peak_lr=parent.settings["lr"],
            decay=parent.settings["decay"],
        )
        if parents == own or not own.steps:
            return replace(own, rewarmup=parent.rewarmup)
        lr = replace(parents, rewarmup=parent.rewarmup).lr(step)
        peak = own.peak_lr if own.peak_lr != parents.peak_lr else lr if lr > own.lr(step) else None
        return replace(own, rewarmup=Rewarmup(step=step, lr=lr, peak=peak))

    @property
    def steps(self) -> range:
        """Returns the steps that are still to do. They count from 1."""
        return range(self.start.step + 1, self.last_step + 1)

    def positions(self, step: int) -> range:
        """Returns the positions, in the sample order, of a step's packs."""
        # Counted from the start, so that a run made longer goes on where its last step was cut, and skips no pack.
        first = self.start.packs + (step - self.steps.start) * self.packs_a_step
        return range(first, min(first + self.packs_a_step, self.end_position))

    def interval(self, share_or_steps: float) -> int:
        return max(1, _in_steps(share_or_steps, self.last_step))

    def is_due(self, step: int, every: int) -> bool:
        return step % every == 0 or step == self.last_step

    def lr(self, step: int) -> float:
        """Returns a step's rate. A run that was made longer warms up from its last rate to the longer schedule's."""
        if (start := self.rewarmup) and start.lr < self._planned_lr(start.step):
            left = self.last_step - start.step
            steps = min(self.warmup_steps or left // 10, left // 2)
            if (done := step - start.step) < steps:
                return start.lr + (self._planned_lr(start.step + steps) - start.lr) * done / steps
        return self._planned_lr(step)

    def _planned_lr(self, step: int) -> float:
        peak, level_from = self.peak_lr, self.warmup_steps
        if self.rewarmup and self.rewarmup.peak:
            peak, level_from = self.rewarmup.peak, self.rewarmup.step
        elif step <= self.warmup_steps:
            return peak * step / self.warmup_steps
        falling = min(self.last_step - level_from, max(1, round(self.decay * self.last_step)))
        return peak * min(self.last_step - step + 1, falling) / falling


def _in_steps(share_or_steps: float, last_step: int) -> int:
    return round(share_or_steps * last_step if share_or_steps < 1 else share_or_steps)
