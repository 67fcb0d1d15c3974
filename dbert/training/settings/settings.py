"""A run's settings: flags override the recipe, which overrides the dataclasses' defaults."""

import argparse
from collections.abc import Mapping
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from jsonargparse import ActionYesNo, Namespace

from dbert.bundled import bundled_folder
from dbert.console.credentials import without_credentials
from dbert.errors import UserError, require_positive
from dbert.flags import Parser, settings_from
from dbert.model.config import ModelSettings, Size
from dbert.model.objectives import ObjectiveSettings
from dbert.recipes import RECIPES, flattened, read_recipe
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.storage.retry import RetryPolicy
from dbert.training.cluster.slurm import was_requeued
from dbert.training.settings.schedule import Intervals, ScheduleSettings
from dbert.training.zero.optimizer import OptimizerSettings

_LR_BY_SIZE: dict[Size, float] = {"tiny": 1.5e-3, "small": 7e-4, "base": 2e-4}
_SWITCHES = {
    "dry_run": (False, "Check everything, print the plan, and stop."),
    "activation_checkpointing": (False, "Recompute each layer in the backward pass: slower, in much less memory."),
    "selective_checkpointing": (None, "Recompute only what is cheap, in half the memory. By default, if need be."),
    "fixed_shapes": (None, "Pad each micro-batch to capacities worked out from the data. By default, on a GPU."),
    "cuda_graph": (True, "Replay forward and backward as a CUDA graph, on a GPU with fixed shapes."),
    "compile": (False, "Compile the layers with torch.compile, which makes the first step take minutes."),
    "profile": (False, "Write a trace of a few early steps, and a table of their time, to OUT/profile."),
    "apex": (False, "Use NVIDIA apex's FusedAdam in place of torch's fused AdamW."),
    "sample_replies": (True, "Show replies to a few validation dialogues in TensorBoard."),
}


@dataclass(frozen=True)
class Safeguards:
    """What is kept, and when a run gives up.

    Args:
        keep: How many of the newest checkpoints to keep, beside the best. Two are always kept.
        max_skipped_steps: The run ends when so many steps in a row are not finite.
        hang_minutes: The run ends when no step or validation batch has ended for so long. The start-up, and a wait
            for an upload, count as part of a step.
    """

    keep: int = 3
    max_skipped_steps: int = 20
    hang_minutes: float = 20

    def __post_init__(self) -> None:
        require_positive(**vars(self))


@dataclass(frozen=True)
class Settings:
    arguments: list[str]
    stated: frozenset[str]  # the flags that the command sets, itself or by a recipe of the user's own
    recipe: str
    init: str | None
    data: Location | None  # none for the demo, which makes its own
    out: Location
    ds_config: Location
    seed: int
    validate_packs: int
    dry_run: bool
    activation_checkpointing: bool
    selective_checkpointing: bool | None
    fixed_shapes: bool | None
    cuda_graph: bool
    compile: bool
    profile: bool
    apex: bool
    sample_replies: bool
    safeguards: Safeguards
    schedule: ScheduleSettings
    intervals: Intervals
    model: ModelSettings
    objectives: ObjectiveSettings
    optimizer: OptimizerSettings

    def by_flag(self) -> dict[str, Any]:
        values = {
            name: value for name, value in vars(self).items() if not is_dataclass(value) or isinstance(value, Location)
        }
        values |= {"arguments": None, "stated": None, "init": self.init and without_credentials(self.init)}
        values |= asdict(self.schedule) | asdict(self.intervals) | asdict(self.safeguards) | self.learned()
        return {flag: value for flag, value in values.items() if value is not None}

    def learned(self) -> dict[str, Any]:
        """By flag name, all that decides what is learned, but for the length. A run resumes only with the same."""
        return flattened(
            {
                "seed": self.seed,
                "batch": self.schedule.batch,
                "lr": self.schedule.lr,
                "warmup": self.schedule.warmup,
                "model": asdict(self.model),
                "objectives": asdict(self.objectives),
                "optimizer": asdict(self.optimizer) | {"betas": list(self.optimizer.betas)},
            }
        )


def read_settings(
    arguments: list[str],
    of_init: Mapping[str, Any] | None = None,
    of_run: Mapping[str, Any] | None = None,
    recipe_of_run: str | None = UNKNOWN,
) -> Settings:
    """Both the model of --init and a stored run override a bundled recipe. A flag must not contradict the first."""
    parser = training_parser()
    flags = parser.read_flags(arguments, defaults=False)
    recipe = flags.get("recipe", recipe_of_run if recipe_of_run in RECIPES else "demo")
    written = read_recipe(recipe)
    values = _recipe_values(parser, recipe, written)
    if "epochs" in flags or "steps" in flags:  # either flag replaces the recipe's length, however that is given
        values.epochs = values.steps = None
    # Another recipe than the run's is meant as it stands.
    has_defaults_only = "recipe" not in flags or (recipe in RECIPES and recipe_of_run in (recipe, UNKNOWN))
    stated = _stated([*flags.keys(), *([] if has_defaults_only else flattened(written))])
    for key, value in [*flags.items(), *(item for item in (of_run or {}).items() if item[0] not in stated)]:
        values[key] = value
    for key, value in (of_init or {}).items():
        if flags.get(key, value) != value:
            raise UserError(
                f"--{key} is {flags[key]}, but the model that this run starts from makes it {value}; "
                f"drop --{key}, or start another run with --init none"
            )
        values[key] = value

    if values.init == "":
        raise UserError("--init is empty; name a model, or say --init none")
    if values.data is None and recipe != "demo":
        raise UserError(f"--recipe {recipe} needs --data, the --out of `dbert prepare`; only demo has data of its own")
    if not 0 <= values.seed < 2**63:
        raise UserError(f"--seed {values.seed} is not from 0 to 2^63")
    require_positive(validate_packs=values.validate_packs)
    model = settings_from(values.model, ModelSettings).resolved()
    objectives = settings_from(values.objectives, ObjectiveSettings)
    if values.lr is None:
        values.lr = (_LR_BY_SIZE | values.lr_by_size)[model.size]
    return Settings(
        arguments=arguments,
        stated=frozenset(stated),
        recipe=str(Location(recipe)),
        init=None if str(values.init).lower() == "none" else str(values.init),
        data=None if values.data is None else _location(values.data),
        out=_location(values.out or f"runs/{PurePosixPath(str(Location(recipe))).stem}"),
        ds_config=_ds_config(values.ds_config),
        seed=values.seed,
        validate_packs=values.validate_packs,
        **{name: values[name] for name in _SWITCHES},
        safeguards=settings_from(values, Safeguards),
        schedule=settings_from(values, ScheduleSettings),
        intervals=settings_from(values, Intervals),
        model=model,
        objectives=replace(objectives, form=objectives.form or model.form),
        optimizer=settings_from(values.optimizer, OptimizerSettings),
    )


def training_parser() -> Parser:
    parser = Parser(prog="dbert train", description="Train DialogBERT. The same command again resumes the run.")
    parser.add_argument("--recipe", default="demo", metavar="NAME|FILE", help=f"{', '.join(RECIPES)}, or a YAML file.")
    parser.add_argument("--data", metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--out", metavar="URL", help="For checkpoints and TensorBoard events. By default runs/RECIPE.")
    parser.add_argument(
        "--init", metavar="MODEL|none", help="A dbert model or a BERT to start from. A run that resumes needs none."
    )
    parser.add_argument(
        "--ds_config", default="zero2", metavar="NAME|FILE", help="A DeepSpeed JSON: yours, or in ds_configs/."
    )
    parser.add_argument("--seed", type=int, default=0, help="For weights, sample order, masks and dropout.")
    parser.add_argument("--validate_packs", type=int, default=512, help="How many of the validation split to score.")
    parser.add_argument("--lr_by_size", type=dict[Size, float], default=_LR_BY_SIZE, help="Where --lr is not given.")
    parser.add_argument("--local_rank", help=argparse.SUPPRESS)  # DeepSpeed's launcher adds it, and sets LOCAL_RANK too
    for name, (default, meaning) in _SWITCHES.items():
        parser.add_argument(f"--{name}", action=ActionYesNo, nargs="?", default=default, help=meaning)
    parser.add_class_arguments(ScheduleSettings)
    parser.add_class_arguments(Intervals)
    parser.add_class_arguments(Safeguards)
    parser.add_class_arguments(ModelSettings, "model")
    parser.add_class_arguments(ObjectiveSettings, "objectives")
    parser.add_class_arguments(OptimizerSettings, "optimizer")
    return parser


def _location(url: str) -> Location:
    return Location(url, RetryPolicy(trusts_all=was_requeued()))  # the same command has then worked before


def _ds_config(name_or_url: str) -> Location:
    bundled = {file.stem: str(file) for file in bundled_folder("ds_configs").glob("*.json")}
    return _location(bundled.get(name_or_url, name_or_url))


def _stated(keys: list[str]) -> set[str]:
    stated = {"lr" if key.startswith("lr_by_size") else key for key in keys}
    return stated | {"epochs", "steps"} if stated & {"epochs", "steps"} else stated


def _recipe_values(parser: Parser, recipe: str, written: dict[str, Any]) -> Namespace:
    try:
        parser.refuse_unknown(key for key in flattened(written) if not key.startswith("lr_by_size."))
        values = parser.parse_object(written)
        parser.refuse_nulls(values)
    except UserError as error:
        raise UserError(f"in --recipe {Location(recipe)}: {error}") from error
    return values
