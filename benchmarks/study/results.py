"""Defines the small JSON file that a finished run leaves."""

import math
from pathlib import PurePosixPath
from typing import Any, Literal

from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.storage import Location
from dbert.storage.manifest import FrozenModel, Versioned
from dbert.training.settings.settings import Settings
from dbert.training.settings.tuning import tuned
from dbert.training.settings.validation_budget import MOST_PACKS

ScoredSplit = Literal["validation", "test"]

CURVE_PACKS = 32  # the curve is scored on so many of the first validation packs


class Scores(FrozenModel):
    perplexity: float
    perplexity_per_sample: float
    context_gain: float


class StudyResult(Versioned):
    FORMAT = "dbert study result"

    settings: dict[str, Any]
    device: str
    parameters: int
    steps: int
    curve: list[tuple[float, float]]  # seconds of training so far, and the perplexity then on `CURVE_PACKS`
    scores: dict[ScoredSplit, Scores]  # none if the run diverged

    @property
    def validation_perplexity(self) -> float:
        return self.scores["validation"].perplexity if self.scores else math.inf

    @property
    def validation_context_gain(self) -> float:
        return self.scores["validation"].context_gain if self.scores else -math.inf

    @property
    def seconds(self) -> float:
        return self.curve[-1][0]


def fingerprints(data: Location, reported: ScoredSplit) -> dict[str, str]:
    """Returns the fingerprints of the splits that a run trains on and is scored on."""
    splits = {"data": "train", "validation data": "validation", f"{reported} data": reported}
    return {key: Split.open(data, name).manifest.fingerprint for key, name in splits.items()}


def scored_packs(settings: Settings) -> int:
    """Returns how many packs score a run. The trainer's own default depends on the run's length, so it is not used."""
    return settings.validation.validate_packs or MOST_PACKS


def result_settings(settings: Settings, baseline: str | None, data_fingerprints: dict[str, str]) -> dict[str, Any]:
    """Returns every setting that affects a run's result, so that a stored result can be matched to its run."""
    assert settings.data, "a study has data"
    settings = tuned(settings, Mixture.open(settings.data))
    return {
        "baseline": baseline,
        **data_fingerprints,
        "init": settings.as_flags().get("init"),
        "ds_config": PurePosixPath(settings.ds_config.url).stem,
        "validate_packs": scored_packs(settings),
        "epochs": settings.schedule.epochs,
        "steps": settings.schedule.steps,
        **settings.hyperparameters(),
    }
