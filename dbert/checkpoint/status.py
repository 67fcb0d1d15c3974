"""Reports where a run stands, from its claims, manifests and TensorBoard events."""

from dataclasses import dataclass
from datetime import UTC, datetime
from statistics import median
from typing import Any, Self

from tensorboard.backend.event_processing.event_accumulator import ScalarEvent

from dbert.checkpoint.attempt import Claim, attempt_numbers, claim_file
from dbert.checkpoint.catalog import Catalog, best_first
from dbert.checkpoint.events import HOURS_LEFT, SAMPLES_A_SECOND, TOKENS_A_SECOND, read_curves
from dbert.checkpoint.format import Checkpoint
from dbert.console.durations import clock_time
from dbert.storage import Location


@dataclass(frozen=True)
class RunStatus:
    catalog: Catalog
    claims: dict[int, Claim]
    curves: dict[int, dict[str, list[ScalarEvent]]]  # by attempt and tag

    @classmethod
    def read(cls, run: Location) -> Self | None:
        """Returns the run's status, or None if no job has ever started there."""
        catalog = Catalog.read(run).with_sizes_checked()
        claims = {number: claim for number in attempt_numbers(run) if (claim := Claim.read(claim_file(run, number)))}
        if catalog.is_empty and not claims:
            return None
        return cls(catalog, claims, {number: read_curves(run, number) for number in claims})

    @property
    def step(self) -> int:
        saved = max((checkpoint.manifest.progress.step for checkpoint in self.catalog.checkpoints), default=0)
        return max(saved, self._estimate.step if self._estimate else 0)

    @property
    def last_step(self) -> int | None:
        return self.claims[max(self.claims)].last_step if self.claims else None

    @property
    def hours_left(self) -> float | None:
        """Returns the hours of training that are left, which do not count a wait in a queue."""
        return self._estimate.value if self._estimate else None

    @property
    def logged_at(self) -> str | None:
        if not self._estimate:
            return None
        return datetime.fromtimestamp(self._estimate.wall_time, UTC).isoformat(timespec="seconds")

    @property
    def seconds(self) -> float:
        """Adds up the attempts' times, each from its start to the last point that it logged."""
        seconds = 0.0
        for number, claim in self.claims.items():
            started = datetime.fromisoformat(claim.started).timestamp()
            seconds += max((curve[-1].wall_time - started for curve in self.curves[number].values()), default=0)
        return seconds

    def throughput(self, tag: str) -> float | None:
        """Returns the median of a rate in the latest attempt that logged it."""
        curve = next((curves[tag] for curves in reversed(self.curves.values()) if tag in curves), None)
        return median(point.value for point in curve) if curve else None

    @property
    def _estimate(self) -> ScalarEvent | None:
        curve = self.curves[max(self.claims)].get(HOURS_LEFT) if self.claims else None
        return curve[-1] if curve else None

    @property
    def is_finished(self) -> bool:
        return any(checkpoint.manifest.progress.step == self.last_step for checkpoint in self.catalog.checkpoints)

    @property
    def time_left(self) -> str | None:
        return None if self.hours_left is None else clock_time(3600 * self.hours_left)

    def as_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "last_step": self.last_step,
            "finished": self.is_finished,
            "hours_left": self.hours_left,
            "logged_at": self.logged_at,
            "seconds": self.seconds,
            "samples_per_second": self.throughput(SAMPLES_A_SECOND),
            "reply_tokens_per_second": self.throughput(TOKENS_A_SECOND),
            "best": next(map(_checkpoint_json, best_first(self.catalog.checkpoints)), None),
            "attempts": [
                {"attempt": number, **claim.model_dump(exclude={"token", "settings", "process"})}
                for number, claim in self.claims.items()
            ],
            "checkpoints": [_checkpoint_json(checkpoint) for checkpoint in reversed(self.catalog.checkpoints)],
            "damaged": list(self.catalog.unreadable.values()),
        }

    def __str__(self) -> str:
        ending = f" of {self.last_step:,}: {self._describe_time_left()}" if self.last_step else ""
        lines = [f"Step {self.step:,}{ending}"]
        if (samples := self.throughput(SAMPLES_A_SECOND)) and (tokens := self.throughput(TOKENS_A_SECOND)):
            lines.append(f"Duration: {clock_time(self.seconds)}")
            lines.append(f"Throughput: {samples:,.1f} samples and {tokens:,.0f} reply tokens a second")
        lines += [f"Best: {_describe_checkpoint(best)}" for best in best_first(self.catalog.checkpoints)[:1]]
        lines.append("\nAttempts:")
        for number, claim in self.claims.items():
            job = f", Slurm job {claim.slurm_job}" if claim.slurm_job else ""
            lines.append(f"  {number}: started {claim.started}, world size {claim.ranks}{job}")
        lines.append("\nCheckpoints:" if not self.catalog.is_empty else "\nNo checkpoint yet.")
        lines += [f"  {_describe_checkpoint(checkpoint)}" for checkpoint in reversed(self.catalog.checkpoints)]
        lines += [f"  {problem}" for problem in self.catalog.unreadable.values()]
        return "\n".join(lines)

    def _describe_time_left(self) -> str:
        if self.is_finished:
            return "finished"
        if self.hours_left is None:
            return "the time left is not known until the last attempt has logged a step"
        return f"{self.time_left} left, as of {self.logged_at}"


def _checkpoint_json(checkpoint: Checkpoint) -> dict[str, Any]:
    manifest = checkpoint.manifest
    return {
        "step": manifest.progress.step,
        "folder": str(checkpoint.folder),
        "bytes": sum(file.size for file in manifest.files),
        "perplexity": manifest.score and manifest.score.perplexity,
        "context_gain": manifest.score and manifest.score.context_gain,
        "recall_at_1": manifest.score and manifest.score.recall_at_1,
    }


def _describe_checkpoint(checkpoint: Checkpoint) -> str:
    facts = _checkpoint_json(checkpoint)
    words = f"step {facts['step']:,}"
    if facts["perplexity"] is not None:
        words += f", perplexity {facts['perplexity']:.2f}"
    if facts["context_gain"] is not None:
        words += f", context gain {facts['context_gain']:.1%}"
    return f"{words} ({facts['folder']}, {facts['bytes'] / 1e6:,.1f} MB)"
