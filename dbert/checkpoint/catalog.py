"""Lists a run's checkpoints, and chooses which one to take when some are damaged."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeVar

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.format import Checkpoint, CheckpointManifest
from dbert.errors import DamagedError, UserError, is_first_rank
from dbert.storage import Location
from dbert.storage.manifest import check_size

logger = logging.getLogger(__name__)
T = TypeVar("T")
Step = int | Literal["best", "last", "latest"]

_FOLDER_NAME = re.compile(r"step-(\d+)\.attempt-(\d+)")


def folder_for(attempt: Attempt, step: int) -> Location:
    """Returns a checkpoint's folder. Its name has the attempt, so a killed job's files never mix with new ones."""
    return attempt.run / "checkpoints" / f"step-{step}.attempt-{attempt.number}"


@dataclass(frozen=True)
class Catalog:
    run: Location
    checkpoints: list[Checkpoint]  # newest first; only their manifests have been checked
    unreadable: dict[Location, str]  # folders known to be damaged, and how
    unfinished: dict[Location, int]  # folders without a manifest, and the attempt that began each

    @classmethod
    def read(cls, run: Location) -> Self:
        catalog, folders = cls(run, [], {}, {}), run / "checkpoints"
        matches = [match for name in folders.children() if (match := _FOLDER_NAME.fullmatch(name))]
        for match in sorted(matches, key=lambda match: (int(match[1]), int(match[2])), reverse=True):
            folder = folders / match[0]
            try:
                if manifest := CheckpointManifest.find(folder):
                    catalog.checkpoints.append(Checkpoint(folder, manifest))
                else:
                    catalog.unfinished[folder] = int(match[2])
            except DamagedError as damage:
                catalog.unreadable[folder] = str(damage)
        return replace(catalog, checkpoints=_with_comparable_scores(catalog.checkpoints))

    @property
    def is_empty(self) -> bool:
        """Tells whether nothing was ever committed. Damaged checkpoints count, so they never look like a new run."""
        return not self.checkpoints and not self.unreadable

    def with_sizes_checked(self) -> Self:
        """Returns a copy that lists checkpoints with a missing or cut file as unreadable. It checks no checksum."""
        checked = replace(self, checkpoints=[], unreadable=dict(self.unreadable))
        for checkpoint in self.checkpoints:
            try:
                for file in checkpoint.manifest.all_files:
                    check_size(checkpoint.folder / file.name, file.size)
                checked.checkpoints.append(checkpoint)
            except DamagedError as damage:
                checked.unreadable[checkpoint.folder] = str(damage)
        return checked

    def candidates(self, step: Step | None, flag: str) -> list[Checkpoint]:
        """Returns the checkpoints that `step` may mean, the preferred one first. Errors name the option as `flag`.

        Without a `step`, the best comes first. The last does if the run has gone on without validation, or has no score
        on a corpus that it trains on: scores on others only measure forgetting, and so favour the earliest step.
        """
        run, saved = self.run, self.checkpoints
        if self.is_empty:
            raise UserError(f"{run} has no checkpoint; name the --out of a training run that has saved one")
        if step in ("last", "latest") or not saved:
            return saved
        if step is None:
            scores_training = any(each.manifest.scores_a_trained_corpus for each in saved)
            scored = best_first(saved) if saved[0].manifest.validation and scores_training else []
            return scored + [checkpoint for checkpoint in saved if checkpoint not in scored]
        if step == "best":
            if scored := best_first(saved):
                return scored
            raise UserError(f"no checkpoint of {run} has a validation score, so none is best; name a {flag}")
        if of_step := [checkpoint for checkpoint in saved if checkpoint.manifest.progress.step == step]:
            return of_step
        steps = sorted({checkpoint.manifest.progress.step for checkpoint in saved})
        problem = f"{run} has no checkpoint of step {step}; it has {', '.join(map(str, steps))}"
        raise UserError("; ".join([problem, *self.unreadable.values()]))

    def load_first_sound(self, candidates: list[Checkpoint], load: Callable[[Checkpoint], T]) -> tuple[Checkpoint, T]:
        """Returns the first candidate that `load` finds undamaged, and the result. Warns of each damaged one."""
        problems: list[str] = []
        for checkpoint in candidates:
            try:
                loaded = load(checkpoint)
            except DamagedError as damage:
                problems.append(str(damage))
                continue
            if is_first_rank():
                for problem in (*self.unreadable.values(), *problems):
                    logger.warning("%s; using %s", problem, checkpoint.folder)
            return checkpoint, loaded
        raise self.nothing_sound(*problems)

    def nothing_sound(self, *problems: str) -> DamagedError:
        listed = "; ".join([*self.unreadable.values(), *problems])
        return DamagedError(f"{listed}. No sound checkpoint can stand in, and nothing was deleted")


def _with_comparable_scores(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Gives each checkpoint its score on the latest validation packs, or none. Other packs' scores do not compare."""
    manifests = (checkpoint.manifest for checkpoint in checkpoints)
    latest = next((manifest for manifest in manifests if manifest.score or manifest.rescored), None)

    def comparable(checkpoint: Checkpoint) -> Checkpoint:
        if not latest or checkpoint.manifest.validation in (latest.validation, None):
            return checkpoint
        score = latest.rescored.get(checkpoint.name)
        update: dict[str, object] = {"validation": latest.validation, "score": score, "rescored": {}}
        return replace(checkpoint, manifest=checkpoint.manifest.model_copy(update=update))

    return list(map(comparable, checkpoints))


def best_first(checkpoints: Sequence[Checkpoint]) -> list[Checkpoint]:
    """Returns the checkpoints that have a validation score, with the lowest perplexity first."""
    scored = [(score.perplexity, checkpoint) for checkpoint in checkpoints if (score := checkpoint.manifest.score)]
    return [checkpoint for _, checkpoint in sorted(scored, key=lambda pair: pair[0])]
