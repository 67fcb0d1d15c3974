"""Reports where a run stands, from its claims, manifests and TensorBoard events."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any, Self

from dbert.checkpoint.attempt import Claim, attempt_numbers, claim_file
from dbert.checkpoint.catalog import Catalog, best_first
from dbert.checkpoint.events import HOURS_LEFT, last_point
from dbert.checkpoint.format import Checkpoint
from dbert.storage import Location


@dataclass(frozen=True)
class RunStatus:
    catalog: Catalog
    claims: dict[int, Claim]
    step: int
    last_step: int | None
    hours_left: float | None  # of training, not counting a wait in a queue
    logged_at: str | None  # when the run made that estimate

    @classmethod
    def read(cls, run: Location) -> Self | None:
        """Returns the run's status, or None if no job has ever started there."""
        catalog = Catalog.read(run).with_sizes_checked()
        claims = {number: claim for number in attempt_numbers(run) if (claim := Claim.read(claim_file(run, number)))}
        saved_step = max((checkpoint.manifest.progress.step for checkpoint in catalog.checkpoints), default=0)
        if not claims:
            return None if catalog.is_empty else cls(catalog, claims, saved_step, None, None, None)
        last_step = claims[max(claims)].last_step
        if point := last_point(run, max(claims), HOURS_LEFT):
            logged_at = datetime.fromtimestamp(point.wall_time, UTC).isoformat(timespec="seconds")
            return cls(catalog, claims, max(saved_step, point.step), last_step, point.value, logged_at)
        return cls(catalog, claims, saved_step, last_step, None, None)

    @property
    def is_finished(self) -> bool:
        return any(checkpoint.manifest.progress.step == self.last_step for checkpoint in self.catalog.checkpoints)

    @property
    def time_left(self) -> timedelta | None:
        return None if self.hours_left is None else timedelta(seconds=round(3600 * self.hours_left))

    def as_json(self) -> dict[str, Any]:
        return {
            "step": self.step,
            "last_step": self.last_step,
            "finished": self.is_finished,
            "hours_left": self.hours_left,
            "logged_at": self.logged_at,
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
