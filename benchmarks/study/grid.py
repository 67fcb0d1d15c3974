"""A study's grid, and the runs that follow from it and from the results so far."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

import yaml
from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, model_validator

from benchmarks.baselines import BASELINES
from benchmarks.study.results import Result, ScoredSplit, deciding
from dbert.arguments import suggestion
from dbert.data.split import Split
from dbert.errors import UserError, one_line
from dbert.manifest import PlainName, Record
from dbert.storage import Location
from dbert.training.settings import read_settings

GRIDS = {file.stem: file for file in sorted((Path(__file__).parent / "grids").glob("*.yaml"))}
_SET_BY_THE_STUDY = ("--data", "--out", "--lr", "--seed")


class Variant(Record):
    flags: str = ""
    baseline: str | None = None
    # Rates to choose from, on validation with the first seed; or the name of the variant whose choice it takes.
    lr: Annotated[list[PositiveFloat], Field(min_length=1)] | PlainName
    seeds: PositiveInt = 1


class Grid(Record):
    flags: str = ""
    split: ScoredSplit = "validation"  # the one that is reported
    variants: dict[PlainName, Variant] = Field(min_length=1)

    @classmethod
    def read(cls, name_or_file: str) -> Self:
        file = Location(str(GRIDS.get(name_or_file, name_or_file)))
        try:
            return cls.model_validate(yaml.safe_load(file.read()))
        except FileNotFoundError:
            raise UserError(
                f"{file} is neither a file nor one of {', '.join(GRIDS)}{suggestion(name_or_file, GRIDS)}"
            ) from None
        except (yaml.YAMLError, ValidationError) as error:
            raise UserError(f"{file} is not a study's grid: {one_line(error)}") from error

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        choosing = [name for name, variant in self.variants.items() if isinstance(variant.lr, list)]
        for name, variant in self.variants.items():
            shlex.split(f"{self.flags} {variant.flags}")
            if variant.baseline and variant.baseline not in BASELINES:
                raise ValueError(f"the baseline of {name} is none of {', '.join(BASELINES)}")
            if isinstance(variant.lr, str) and variant.lr not in choosing:
                raise ValueError(f"the lr of {name} is neither a list, such as [1e-3], nor a variant that has one")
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
        """Finds a mistake now, rather than when its run comes up."""
        for split in {"validation", self.grid.split}:
            Split.open(Location(self.data), split)
        for name in self.grid.variants:
            if taken := {flag.partition("=")[0] for flag in self._flags_of(name)}.intersection(_SET_BY_THE_STUDY):
                raise UserError(f"the study sets {min(taken)} for each run; take it out of the flags")
            try:
                read_settings(self.arguments(Run(name, lr=1, seed=0)))
            except UserError as error:
                raise UserError(f"in variant {name}: {error}") from error

    def arguments(self, run: Run) -> list[str]:
        return [*self._flags_of(run.variant), f"--data={self.data}", f"--lr={run.lr}", f"--seed={run.seed}"]

    def file(self, run: Run) -> Location:
        return Location(str(self.out / f"{run}.json"))

    def result(self, run: Run) -> Result | None:
        if not (result := Result.read(self.file(run))):
            return None
        baseline = self.grid.variants[run.variant].baseline
        now = deciding(read_settings(self.arguments(run)), baseline, self._data_fingerprint)
        changes = [
            f"{key} was {was}, now {now[key]}" for key, was in result.settings.items() if now.get(key, was) != was
        ]
        if self.grid.split not in result.scores:
            changes.append(f"it was not scored on {self.grid.split}")
        if changes:
            raise UserError(f"{self.file(run)} is of another run ({'; '.join(changes)}); delete it, or change --out")
        return result

    def sweep(self, name: str) -> list[Run]:
        rates = self.grid.variants[name].lr
        return [Run(name, lr, seed=0) for lr in rates] if isinstance(rates, list) else []

    def chosen_runs(self, name: str) -> list[Run]:
        """Each seed at the best rate; none while that is unknown."""
        variant = self.grid.variants[name]
        perplexities = {}
        for run in self.sweep(variant.lr if isinstance(variant.lr, str) else name):
            if not (result := self.result(run)):
                return []
            perplexities[run.lr] = result.scores["validation"].perplexity
        return [Run(name, min(perplexities, key=perplexities.__getitem__), seed) for seed in range(variant.seeds)]

    def unfinished(self) -> Iterator[Run]:
        """Those that can start, in the grid's order."""
        for name in self.grid.variants:
            yield from (run for run in dict.fromkeys(self.sweep(name) + self.chosen_runs(name)) if not self.result(run))

    @cached_property
    def _data_fingerprint(self) -> str:
        return Split.open(Location(self.data), "train").manifest.fingerprint

    def _flags_of(self, name: str) -> list[str]:
        return [*shlex.split(self.grid.flags), *self.flags, *shlex.split(self.grid.variants[name].flags)]
