"""Reads a study's grid, and works out which runs follow from it and from the results so far."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, field_validator, model_validator

from benchmarks.baselines import BASELINES
from benchmarks.study.results import ScoredSplit, StudyResult, fingerprints, result_settings
from dbert.errors import UserError, one_line
from dbert.flags import suggestion
from dbert.storage import Location
from dbert.storage.manifest import FrozenModel, PlainName
from dbert.training.settings.settings import read_request

GRIDS = {file.stem: file for file in sorted((Path(__file__).parent / "grids").glob("*.yaml"))}
_SET_BY_THE_STUDY = ("--data", "--out", "--lr", "--seed")


class Variant(FrozenModel):
    flags: str = ""
    baseline: str | None = None
    # Rates to choose from, on validation with the first seed; or the name of the variant whose choice it takes.
    lr: Annotated[list[PositiveFloat], Field(min_length=1)] | PlainName
    seeds: PositiveInt = 1

    @field_validator("lr", mode="before")
    @classmethod
    def _list_a_lone_rate(cls, written: Any) -> Any:
        """Wraps a single rate in a list. It may be a string, since YAML reads 1e-3 as one."""
        try:
            return [float(written)]
        except (TypeError, ValueError):
            return written


class Grid(FrozenModel):
    flags: str = ""
    split: ScoredSplit = "validation"  # the one that is reported
    least_context_gain: float = 0.02  # a rate at which the model ignores its context wins only if all of them do
    variants: dict[PlainName, Variant] = Field(min_length=1)

    @classmethod
    def read(cls, name_or_file: str) -> Self:
        file = Location(str(GRIDS.get(name_or_file, name_or_file)))
        try:
            grid = cls.model_validate(yaml.safe_load(text := file.read()))
        except FileNotFoundError:
            raise UserError(
                f"{file} is neither a file nor one of {', '.join(GRIDS)}{suggestion(name_or_file, GRIDS)}"
            ) from None
        except (yaml.YAMLError, ValidationError) as error:
            raise UserError(f"{file} is not a study's grid: {one_line(error)}") from error
        if repeated := [name for name, count in Counter(_variant_names(text)).items() if count > 1]:
            raise UserError(f"{file} has two variants named {repeated[0]}")
        return grid

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        choosing = [name for name, variant in self.variants.items() if isinstance(variant.lr, list)]
        for name, variant in self.variants.items():
            shlex.split(f"{self.flags} {variant.flags}")
            if variant.baseline and variant.baseline not in BASELINES:
                raise ValueError(f"the baseline of {name} is none of {', '.join(BASELINES)}")
            if isinstance(variant.lr, str) and variant.lr not in choosing:
                raise ValueError(f"the lr of {name} is neither a rate, a list of rates, nor a variant that has its own")
        return self


@dataclass(frozen=True)
class Run:
    variant: str
    lr: float
    seed: int

    def __str__(self) -> str:
        return f"{self.variant}.lr-{self.lr:g}.seed-{self.seed}"


@dataclass(frozen=True)
class Study:
    grid: Grid
    data: str
    out: Path
    flags: list[str]  # for the trainer. They override the grid's, and a variant's override them.

    def check(self) -> None:
        """Refuses wrong data or flags now, rather than when their run comes up."""
        fingerprints(Location(self.data), self.grid.split)
        for name in self.grid.variants:
            if taken := _flag_names(self._flags_of(name)).intersection(_SET_BY_THE_STUDY):
                raise UserError(f"the study sets {min(taken)} for each run; take it out of the flags")
            try:
                settings = read_request(self.arguments(Run(name, lr=1, seed=0))).settings
                if settings.dry_run or settings.probe:
                    raise UserError("a study has no --dry_run or --probe; --report checks it, and trains nothing")
            except UserError as error:
                raise UserError(f"in variant {name}: {error}") from error

    def arguments(self, run: Run) -> list[str]:
        return [*self._flags_of(run.variant), f"--data={self.data}", f"--lr={run.lr}", f"--seed={run.seed}"]

    def file(self, run: Run) -> Location:
        return Location(str(self.out / f"{run}.json"))

    def result(self, run: Run) -> StudyResult | None:
        """Returns the run's stored result, if any, and refuses one that other settings or data produced."""
        if not (result := StudyResult.read(self.file(run))):
            return None
        baseline = self.grid.variants[run.variant].baseline
        now = result_settings(read_request(self.arguments(run)).settings, baseline, self._fingerprints)
        changes = [
            f"{key} was {was}, now {now[key]}" for key, was in result.settings.items() if now.get(key, was) != was
        ]
        if result.scores and self.grid.split not in result.scores:
            changes.append(f"it was not scored on {self.grid.split}")
        if changes:
            raise UserError(f"{self.file(run)} is of another run ({'; '.join(changes)}); delete it, or change --out")
        return result

    def sweep(self, name: str) -> list[Run]:
        """Returns the runs that choose the variant's learning rate, or none if it takes another variant's rate."""
        rates = self.grid.variants[name].lr
        return [Run(name, lr, seed=0) for lr in rates] if isinstance(rates, list) else []

    def chosen_runs(self, name: str) -> list[Run]:
        """Returns a run for each of the variant's seeds at the best rate, or none while that rate is unknown."""
        variant = self.grid.variants[name]
        ranks = {}
        for run in self.sweep(variant.lr if isinstance(variant.lr, str) else name):
            if not (result := self.result(run)):
                return []
            ranks[run.lr] = result.validation_context_gain < self.grid.least_context_gain, result.validation_perplexity
        return [Run(name, min(ranks, key=ranks.__getitem__), seed) for seed in range(variant.seeds)]

    def unfinished(self) -> Iterator[Run]:
        """Yields the runs that have no result and can start, in the grid's order."""
        for name in self.grid.variants:
            runs = [run for run in dict.fromkeys(self.sweep(name) + self.chosen_runs(name)) if not self.result(run)]
            yield from runs[:1] if self.grid.variants[name].baseline and not self.steps_of(name) else runs

    def steps_of(self, name: str) -> int | None:
        """Returns the steps of a finished run of the variant. A baseline's first run sets them for its others."""
        results = filter(None, map(self.result, self.sweep(name) + self.chosen_runs(name)))
        return next((result.steps for result in results), None)

    @cached_property
    def _fingerprints(self) -> dict[str, str]:
        return fingerprints(Location(self.data), self.grid.split)

    def _flags_of(self, name: str) -> list[str]:
        flags = []
        for layer in (shlex.split(self.grid.flags), self.flags, shlex.split(self.grid.variants[name].flags)):
            # Either flag replaces an earlier length, however that was given.
            if _flag_names(layer) & {"--epochs", "--steps"}:
                flags += ["--epochs=null", "--steps=null"]
            flags += layer
        return flags


def _flag_names(flags: list[str]) -> set[str]:
    return {flag.partition("=")[0] for flag in flags}


def _variant_names(grid: bytes) -> list[str]:
    """Returns the variants' names with any repeats, of which loading the YAML would keep only the last."""
    document: Any = yaml.compose(grid)
    return [name.value for key, variants in document.value if key.value == "variants" for name, _ in variants.value]
