"""A run's settings. From weakest to strongest: the defaults, the recipe, the stored run, the flags, and --init."""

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
_LEARNED = ("seed", "batch", "lr", "warmup", "decay", "shuffle_steps", "model", "objectives", "optimizer")


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    """With the `Paths` resolved, and defaults that follow from other flags. `tuned` adds those that need the data."""

    recipe: str
    init: str | None
    data: list[Location]  # none for the demo, which makes its own, and for a branch that takes its parent's
    mix: list[float] | None
    out: Location
    branch: Location | None
    branch_step: int | Literal["best", "last", "latest"]
    ds_config: Location
    stated: frozenset[str]  # the flags that the command sets, itself or by a recipe of the user's own

    def by_flag(self) -> Values:
        values = values_of(self) | {"stated": None, "lr_by_size": None}
        values["branch_step"] = self.branch and self.branch_step
        values["init"] = self.init and without_credentials(self.init)
        values |= {flag: " ".join(map(str, values[flag] or ())) or None for flag in ("data", "mix")}
        return {flag: values[flag] for flag in training_parser().settings if values[flag] is not None}

    def learned(self) -> Values:
        """All that decides what is learned, but for the length. A run resumes only with the same."""
        return {flag: value for flag, value in values_of(self).items() if flag.partition(".")[0] in _LEARNED}


class Request:
    """What a command asks for: its flags, and its recipe."""

    def __init__(self, flags: Values) -> None:
        self._flags, self._recipe = flags, flags.get("recipe", Paths.recipe)
        self._written = _read_recipe(self._recipe)
        paths = settings_from(self._written | flags, Paths)
        if paths.branch and not paths.out:
            raise UserError("--branch needs --out, a folder for the new run")
        # The facts are found by these, so no fact changes them.
        self._data = [_location(url) for url in paths.data or ()]
        self._mix = paths.mix if "mix" in flags else _mix_of_recipe(self._written, self._data)
        self._out = _location(paths.out or f"runs/{PurePosixPath(str(Location(self._recipe))).stem}")
        self.settings = self.resolve({}, {})  # before anything is known of the run or of --init

    def for_branch_at(self, step: int | None) -> "Request":
        """With --more_steps as the --steps that it comes to. A run that is no branch has no such step."""
        if not (more := self.settings.schedule.more_steps):
            return self
        if step is None:
            raise UserError("--more_steps counts from the start of a --branch; for any other run, give --steps")
        if _LENGTH.isdisjoint(self._flags):
            return Request(self._flags | {"steps": step + more})
        if "more_steps" in self._flags:
            raise UserError("--more_steps sets the branch's length, as --epochs and --steps do; give one")
        return self

    def resolve(self, of_init: Values, of_run: Values, recipe_of_run: str | None = UNKNOWN) -> Settings:
        """Both the model of --init and a stored run override a bundled recipe. A flag must not contradict the first.

        For a new run, `of_run` is what its way of running implies.
        """
        flags = self._flags
        recipe = str(flags.get("recipe", recipe_of_run if recipe_of_run in RECIPES else self._recipe))
        written = self._written if recipe == self._recipe else _read_recipe(recipe)
        # Another recipe than the run's is meant as it stands.
        has_defaults_only = "recipe" not in flags or (recipe in RECIPES and recipe_of_run in (recipe, UNKNOWN))
        stated = _stated(flags if has_defaults_only else written | flags)
        if _LENGTH & flags.keys():  # either flag replaces the recipe's length, however that is given
            written = written | dict.fromkeys(_LENGTH)
        left_open = {key: value for key, value in of_run.items() if key not in stated}
        for key, value in of_init.items():
            if flags.get(key, value) != value:
                raise UserError(
                    f"--{key} is {flags[key]}, but the model that this run starts from makes it {value}; "
                    f"drop --{key}, or start another run with --init none"
                )
        return self._settings(recipe, written | training_parser().read_values(left_open) | flags | of_init, stated)

    def _settings(self, recipe: str, values: Values, stated: frozenset[str]) -> Settings:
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
            "stated": stated,
        }
        settings = settings_from(values | resolved, Settings)
        model, objectives = settings.model.resolved(), settings.objectives
        objectives = replace(objectives, form=objectives.form or model.form)
        schedule = settings.schedule.resolved(model.shape.nearest_size)
        return replace(settings, model=model, objectives=objectives, schedule=schedule)


def read_request(arguments: list[str]) -> Request:
    return Request(vars(training_parser().read_flags(arguments)))


def _location(url: str) -> Location:
    return Location(url, RetryPolicy(trusts_all=was_requeued()))  # the same command has then worked before


def _mix_of_recipe(written: Values, data: list[Location]) -> list[float] | None:
    """A recipe that names its corpora gives its weights to those alone, wherever they now are."""
    recipe = settings_from(written, Paths)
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


def _stated(values: Values) -> frozenset[str]:
    stated = frozenset("lr" if key == "lr_by_size" else key for key in values)
    return stated | _LENGTH if stated & _LENGTH else stated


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
