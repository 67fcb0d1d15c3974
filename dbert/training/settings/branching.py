"""Plans a `--branch`: a new run that goes on from another's checkpoint, and may do some things differently.

A branch commits the state that it starts from as its own first checkpoint. From then on it is resumed like any run.
"""

import logging
import re
from pathlib import PurePosixPath

from dbert.checkpoint.attempt import check_same_settings
from dbert.checkpoint.catalog import Catalog
from dbert.checkpoint.format import Branch, Checkpoint, CheckpointManifest
from dbert.data.mixture import Mixture
from dbert.errors import UserError
from dbert.flags import Values
from dbert.model.config import DialogBertConfig
from dbert.model.settings import OBJECTIVE_FLAGS
from dbert.packing.pack import Limits
from dbert.storage import Location
from dbert.training.settings.history import resumed_settings
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request, Settings
from dbert.training.settings.tuning import REGULARISATION

logger = logging.getLogger(__name__)

_TIED_TO_THE_STATE = re.compile(r"model\..*|objectives\.(form|\w+_task)|optimizer\.name")


def find_parent(settings: Settings, saved: CheckpointManifest | None) -> Checkpoint | None:
    """Returns the checkpoint that a new branch starts from, or None for any other run and for a resumed branch."""
    if not (parent := settings.branch):
        if settings.branch_step not in ("last", "latest"):
            raise UserError("--branch_step needs --branch, the run to start from")
        return None
    if PurePosixPath(settings.out.real_path).is_relative_to(parent.real_path):
        raise UserError(f"a branch never writes to its parent; give an --out outside {parent}")
    if saved:
        _check_same_branch(settings, parent, saved.branch)
        return None
    catalog = Catalog.read(parent).with_sizes_checked()
    return catalog.load_first_sound(catalog.candidates(settings.branch_step, "--branch_step"), lambda _: None)[0]


def _check_same_branch(settings: Settings, parent: Location, branch: Branch | None) -> None:
    step = settings.branch_step
    if not branch or branch.parent != str(parent.absolute()) or (isinstance(step, int) and step != branch.step):
        held = f"a branch of {branch.parent} at step {branch.step}" if branch else "a run that is no branch"
        raise UserError(f"{settings.out} holds {held}; change --out, or go on with the command that began that run")


def branch_from(run: Location, parent: Checkpoint, data: Mixture) -> Branch:
    """Records where a new branch starts, and refuses data with another tokenizer or limits than its parent's."""
    saved = parent.manifest
    limits = Limits(**{name: saved.model[name] for name in Limits.model_fields})
    data.corpora[0].check_made_like(parent.read_tokenizer(), limits, f"--branch {run}")
    mix_start = saved.mix_start if has_same_mix(saved, data) else saved.progress
    return Branch(parent=str(run.absolute()), step=saved.progress.step, mix_start=mix_start)


def branch_settings(request: Request, parent: CheckpointManifest, data: Mixture) -> Settings:
    """Resolves a new branch's settings from its parent's, and refuses changes that the saved state cannot follow.

    On another mix, the parent's epochs mean nothing, and the regularisation that dbert chose is chosen anew.
    """
    overrides: Values = {}
    if not has_same_mix(parent, data):
        overrides = dict.fromkeys(set(REGULARISATION) - set(parent.command.chosen))
        overrides |= {"epochs": None, "steps": parent.last_step}
    settings = resumed_settings(request, parent, data, overrides)
    now, before = settings.hyperparameters(), parent.settings
    check_same_settings(
        f"a branch cannot change the model, its heads or its optimizer, and {settings.branch} holds a run",
        before,
        _tied_to_the_state(now, before),
        way_out="restore them",
    )
    if anew := [flag for flag in REGULARISATION if now[flag] != before[flag] and flag not in settings.typed]:
        listed = ", ".join(f"--{flag} {now[flag]:g} (was {before[flag]:g})" for flag in anew)
        logger.info("These suit the branch's data, unless the command gives others: %s", listed)
    return settings


def branch_model(parent: CheckpointManifest, settings: Settings) -> DialogBertConfig:
    model = settings.model
    return DialogBertConfig.from_dict(parent.model, dropout=model.dropout, attention_dropout=model.attention_dropout)


def branch_schedule(parent: CheckpointManifest, settings: Settings, data: Mixture) -> Schedule:
    schedule = Schedule.branching(parent, settings.schedule, data.totals, data.start.position)
    if not schedule.steps:
        raise UserError(
            f"the branch starts at step {parent.progress.step:,}, and would end there or before; give --more_steps N, "
            "or raise --steps or --epochs, which include what the parent has done on the same data"
        )
    return schedule


def has_same_mix(saved: CheckpointManifest, data: Mixture) -> bool:
    return all(saved.settings.get(key) == value for key, value in data.hyperparameters.items())


def _tied_to_the_state(own: Values, of_parent: Values) -> Values:
    """Picks the settings that decide which tensors a checkpoint holds. An objective may be reweighted, not switched."""
    tied = {key: value for key, value in own.items() if _TIED_TO_THE_STATE.fullmatch(key) and key not in REGULARISATION}
    return tied | {key: own[key] for key in OBJECTIVE_FLAGS if bool(own[key]) != bool(of_parent[key])}
