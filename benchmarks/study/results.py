"""What a finished run leaves: one small JSON file."""

from typing import Any, Literal

from dbert.manifest import Record, Versioned
from dbert.training.settings import Settings

ScoredSplit = Literal["validation", "test"]

CURVE_PACKS = 32  # the first of the validation split


class Scores(Record):
    perplexity: float
    perplexity_per_sample: float
    context_gain: float


class Result(Versioned):
    FORMAT = "dbert study result"
    VERSION = 1

    settings: dict[str, Any]
    device: str
    parameters: int
    steps: int
    curve: list[tuple[float, float]]  # seconds of training so far, and the perplexity then on `CURVE_PACKS`
    scores: dict[ScoredSplit, Scores]

    @property
    def seconds(self) -> float:
        return self.curve[-1][0]


def deciding(settings: Settings, baseline: str | None, data_fingerprint: str) -> dict[str, Any]:
    """All that decides a run's result."""
    length = {"epochs": settings.schedule.epochs, "steps": settings.schedule.steps}
    return (
        {"baseline": baseline, "data": data_fingerprint, "init": settings.by_flag().get("init")}
        | length
        | settings.learned()
    )
