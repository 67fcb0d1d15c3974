"""A run's settings are those that it stored or, for a new run, the recipe's. What the user types overrides them."""

import logging
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Literal

import yaml

from dbert.bundled import bundled_folder
from dbert.console.credentials import without_credentials
from dbert.data.mixture import check_weights, corpus_name
from dbert.errors import UserError, is_first_rank, one_line
from dbert.flags import Values, settings_from, suggestion, values_of
from dbert.recipes import RECIPES
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.storage.retry import RetryPolicy
from dbert.training.cluster.slurm import was_requeued
from dbert.training.settings.flags import Paths, RunSettings, training_parser

logger = logging.getLogger(__name__)

_LENGTH = {"epochs", "steps"}
_HYPERPARAMETERS = ("seed", "batch", "lr", "warmup", "decay", "shuffle_steps", "model", "objectives", "optimizer")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    """Holds a run's settings with its paths resolved. Those that depend on the data are left to `tuning.py`."""

    recipe: str
    init: str | None
    data: list[Location]  # none for the demo, which makes its own, and for a branch that takes its parent's
    mix: list[float] | None
    out: Location
    branch: Location | None
    branch_step: int | Literal["best", "last", "latest"]
    ds_config: Location
    typed: frozenset[str]  # the flags that the user set

    def as_flags(self) -> Values:
        """Returns the value of each flag that has one, without credentials."""
        values = values_of(self) | {"lr_by_size": None}
        values["branch_step"] = self.branch and self.branch_step
        values["init"] = self.init and without_credentials(self.init)
        values |= {flag: " ".join(map(str, values[flag] or ())) or None for flag in ("data", "mix")}
        return {flag: values[flag] for flag in training_parser().settings if values[flag] is not None}

    def hyperparameters(self) -> Values:
        """Returns all that decides what is learned, except the run's length. A run resumes only with the same."""
        return {flag: value for flag, value in values_of(self).items() if flag.partition(".")[0] in _HYPERPARAMETERS}


class Request:
    """Holds what a command asks for. A recipe file of the user's own counts as typed, like the flags."""

    def __init__(self, flags: Values) -> None:
        self._flags, self._recipe_name = flags, flags.get("recipe", Paths.recipe)
        self._recipe = _read_recipe(self._recipe_name)
        self._typed = flags if self._recipe_name in RECIPES else _overlay(self._recipe, flags)
        paths = settings_from(self._recipe | flags, Paths)
        if paths.branch and not paths.out:
            raise UserError("--branch needs --out, a folder for the new run")
        # Paths come from the command line, never from a stored run, which is found by them.
        self._data = [_location(url) for url in paths.data or ()]
        self._mix = paths.mix if "mix" in flags else _mix_of_recipe(self._recipe, self._data)
        self._out = _location(paths.out or f"runs/{PurePosixPath(str(Location(self._recipe_name))).stem}")
        self.settings = self.for_new_run({}, {})  # before anything has been read of the run or of --init

    def with_more_steps_from(self, branch_step: int | None) -> "Request":
        """Turns --more_steps into the --steps that it comes to. `branch_step` is None for a run that is no branch."""
        if not (more := self.settings.schedule.more_steps):
            return self
        if branch_step is None:
            raise UserError("--more_steps counts from the start of a --branch; for any other run, give --steps")
        if _LENGTH.isdisjoint(self._flags):
            return Request(self._flags | {"steps": branch_step + more})
        if "more_steps" in self._flags:
            raise UserError("--more_steps sets the branch's length, as --epochs and --steps do; give one")
        return self

    def for_new_run(self, implied: Values, inherited: Values) -> Settings:
        """Returns the recipe's settings with the typed ones on top.

        `implied` are those that --ds_config or --apex suggests, and `inherited` those that --init decides.
        """
        return self._settings(self._recipe_name, self._recipe | implied, self._typed, inherited)

    def for_stored_run(self, stored: Values, recipe_of_run: str | None, inherited: Values) -> Settings:
        """Returns the stored settings with the typed ones on top. Another recipe than the run's counts as typed."""
        name, typed = self._recipe_name, self._typed
        if recipe_of_run == UNKNOWN:  # nor did such a run record how often it logs, validates and saves
            stored = _overlay(self._recipe, stored)
        elif "recipe" not in self._flags:
            name = recipe_of_run if recipe_of_run in RECIPES else name
        elif name != recipe_of_run:
            typed = _overlay(self._recipe, self._flags)
        if "lr_by_size" in typed:  # the rate is worked out as it was when the run began
            stored = stored | {"lr": self._recipe.get("lr")}
        return self._settings(name, stored, typed, inherited)

    def _settings(self, recipe: str, base: Values, typed: Values, inherited: Values) -> Settings:
        for flag, value in inherited.items():
            if self._flags.get(flag, value) != value:
                raise UserError(
                    f"--{flag} is {self._flags[flag]}, but the model that this run starts from makes it {value}; "
                    f"drop --{flag}, or start another run with --init none"
                )
        values = _overlay(training_parser().read_values(base), typed) | inherited
        paths = settings_from(values, Paths)
        if paths.init == "":
            raise UserError("--init is empty; name a model, or say --init none")
        if paths.branch == "":
            raise UserError("--branch is empty; name the --out of a run")
        if not (self._data or paths.branch) and recipe != "demo":
            raise UserError(
                f"--recipe {recipe} needs --data, the --out of `dbert prepare`; only demo has data of its own"
            )
        ds_configs = {file.stem: str(file) for file in bundled_folder("ds_configs").glob("*.json")}
        resolved = {
            "recipe": str(Location(recipe)),
            "init": None if str(paths.init).lower() == "none" else paths.init,
            "data": self._data,
            "mix": self._mix,
            "out": self._out,
            "branch": paths.branch and _location(paths.branch),
            "branch_step": paths.branch_step,
            "ds_config": _location(ds_configs.get(paths.ds_config, paths.ds_config)),
            "typed": frozenset(typed),
        }
        settings = settings_from(values | resolved, Settings)
        model, objectives = settings.model.resolved(), settings.objectives.resolved(settings.model.form)
        schedule = settings.schedule.resolved(model.shape.nearest_size)
        return replace(settings, model=model, objectives=objectives, schedule=schedule)


def read_request(arguments: list[str]) -> Request:
    return Request(vars(training_parser().read_flags(arguments)))


def _location(url: str) -> Location:
    return Location(url, RetryPolicy(trusts_all=was_requeued()))  # the same command has then worked before


def _mix_of_recipe(values: Values, data: list[Location]) -> list[float] | None:
    """Returns the recipe's weights. If it names its corpora, they apply to those alone, in any place and order."""
    recipe = settings_from(values, Paths)
    if not (recipe.data and recipe.mix):
        return recipe.mix
    urls = [Location(url) for url in recipe.data]
    check_weights(recipe.mix, urls)
    weights = dict(zip(map(corpus_name, urls), recipe.mix, strict=True))
    names = list(map(corpus_name, data))
    if weights.keys() == set(names):
        return [weights[name] for name in names]
    if names[1:] and is_first_rank():
        logger.warning("the recipe's weights are for %s, and so do not apply; --mix gives others", ", ".join(weights))
    return None


def _overlay(base: Values, top: Values) -> Values:
    """Merges two sets of values. Either of --epochs and --steps on top replaces the base's length, given by either."""
    return base | (dict.fromkeys(_LENGTH) if _LENGTH & top.keys() else {}) | top


def _read_recipe(name_or_url: str) -> Values:
    file = Location(str(RECIPES.get(name_or_url, name_or_url)))
    try:
        values = yaml.safe_load(file.read())
    except FileNotFoundError:
        raise UserError(
            f"--recipe {file} is neither a file nor one of {', '.join(RECIPES)}{suggestion(name_or_url, RECIPES)}"
        ) from None
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not YAML: {one_line(error)}") from error
    if not isinstance(values, dict):
        raise UserError(f"{file} is not a recipe, which has lines such as `batch: 64`")
    try:
        return training_parser().read_values(values)
    except UserError as error:
        raise UserError(f"in --recipe {Location(name_or_url)}: {error}") from error
