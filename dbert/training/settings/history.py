"""Reads what a run has stored, and decides whether a command may go on with it."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbert.checkpoint.attempt import check_same_settings
from dbert.checkpoint.catalog import Catalog
from dbert.checkpoint.format import CheckpointManifest
from dbert.console.credentials import without_credentials
from dbert.data.mixture import Mixture
from dbert.data.split import Totals
from dbert.errors import UserError
from dbert.flags import Values, filled
from dbert.inference.loading import NoModel
from dbert.model.settings import DBERT_ORIGIN
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.training.settings.flags import ScheduleSettings
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request, Settings
from dbert.training.settings.tuning import tuned
from dbert.training.warm_start import inherited_flags, inherited_settings, read_init

logger = logging.getLogger(__name__)


def read_history(run: Location) -> Catalog:
    catalog = Catalog.read(run)
    if catalog.unreadable and not catalog.checkpoints:
        raise catalog.nothing_sound()
    return catalog


def check_resumable(history: Catalog, hyperparameters: dict[str, Any]) -> None:
    """Refuses to go on with a run whose newest checkpoint has other hyperparameters."""
    for checkpoint in history.checkpoints[:1]:
        check_same_settings(f"{history.run} holds a run", checkpoint.manifest.settings, hyperparameters)


def resumed_settings(
    request: Request, saved: CheckpointManifest, data: Mixture, overrides: Values | None = None
) -> Settings:
    """Takes what the command leaves open from the stored run, so that a change to a bundled recipe changes no run.

    A branch replaces some of its parent's values with `overrides`.
    """
    asked, overrides = request.settings, overrides or {}
    length = {"epochs": saved.command.epochs, "steps": saved.command.steps}
    if not any(length.values()):
        length = _length_of(saved, data.totals, is_in_epochs=not asked.schedule.steps)
    stored = {key: value for key, value in saved.settings.items() if key in asked.hyperparameters()}
    stored |= length | saved.command.routine
    inherited = {flag: stored[flag] for flag in inherited_flags(saved.origin)} if saved.origin else {}
    settings = request.for_stored_run(stored | overrides, saved.command.recipe, inherited)
    schedule = filled(settings.schedule, lr=stored["lr"])  # a typed --lr_by_size may lack the run's size
    settings = tuned(replace(settings, schedule=schedule), data, is_pretrained=bool(saved.command.init))
    now, if_new = settings.as_flags(), tuned(asked, data).as_flags()
    left_open = [key for key in stored if key in now and key not in (*overrides, "validate_packs")]
    if kept := [f"--{key} {now[key]}" for key in left_open if now[key] != if_new.get(key)]:
        logger.info("The command leaves these open, so they are the run's: %s", " ".join(kept))
    return settings


def _length_of(saved: CheckpointManifest, totals: Totals, is_in_epochs: bool) -> dict[str, Any]:
    """Works out the --epochs or --steps of a run that recorded only its last step."""
    packs_a_step = totals.packs_for(saved.settings["batch"])
    epochs = saved.last_step * packs_a_step // totals.packs
    if is_in_epochs and epochs * totals.packs > (saved.last_step - 1) * packs_a_step:
        return {"epochs": epochs, "steps": None}
    return {"epochs": None, "steps": saved.last_step}


def check_same_init(settings: Settings, data: Mixture, saved: CheckpointManifest) -> None:
    """Refuses a typed --init that is not the model that the stored run started from."""
    name, began = settings.init, saved.command.init
    is_same = "init" not in settings.typed or (_is_init_of_run(name, data, saved) if name and began else name == began)
    if not is_same:
        start = (saved.origin if began == UNKNOWN else began) or "random weights"
        raise UserError(
            f"{settings.branch or settings.out} holds a run that started from {start}, and --init "
            f"{without_credentials(name or 'none')} does not give those weights; "
            "change --out, or drop --init to go on with that run"
        )


def _is_init_of_run(name: str, data: Mixture, saved: CheckpointManifest) -> bool:
    """Compares --init with the run's by weights, by name if it is gone, or by shape if the run recorded neither."""
    began = saved.command.init or ""
    try:
        warm_start = read_init(name, data)
    except NoModel:
        return began == UNKNOWN or Path(began).resolve() == Path(without_credentials(name)).resolve()
    except UserError:
        return False
    if began != UNKNOWN:
        return warm_start.checksum() == saved.settings["init"]
    inherited = inherited_settings(warm_start)
    stored = saved.settings | {"model.size": inherited["model.size"]}  # only a name for the shape
    is_as_wide = warm_start.fields("improved")["intermediate_size"] == saved.model["intermediate_size"]
    is_alike = is_as_wide and inherited.items() <= stored.items()
    return is_alike and (saved.origin == DBERT_ORIGIN) == (warm_start.description == DBERT_ORIGIN)


def schedule_after(history: Catalog, settings: ScheduleSettings, totals: Totals) -> tuple[Schedule, str | None]:
    """Returns the schedule, and the name of the checkpoint that it goes on from.

    A checkpoint that would end the run is verified here, since nothing will go on to load it.
    """
    for checkpoint in history.checkpoints:
        saved = checkpoint.manifest
        schedule = Schedule.after(saved, settings, totals)
        if saved.progress.step < saved.last_step and schedule.last_step < saved.last_step:
            # It would take the learning rate to zero, and end the run.
            raise UserError(
                f"{history.run} holds a longer run (it was {saved.last_step:,} steps, now {schedule.last_step:,}); "
                "restore --epochs or --steps, or change --out"
            )
        if schedule.steps or checkpoint.is_sound():
            return schedule, checkpoint.name
    return Schedule.after(None, settings, totals), None
