"""What a run has stored, and whether a command may go on with it."""

import hashlib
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
from dbert.model.config import DialogBertConfig
from dbert.storage import Location
from dbert.storage.migrations import UNKNOWN
from dbert.training.settings.flags import ScheduleSettings
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request, Settings
from dbert.training.settings.tuning import tuned
from dbert.training.warm_start import OF_DBERT, Origin, WarmStart

logger = logging.getLogger(__name__)


def read_history(run: Location) -> Catalog:
    catalog = Catalog.read(run)
    if catalog.unreadable and not catalog.checkpoints:
        raise catalog.nothing_sound()
    return catalog


def check_resumable(history: Catalog, learned: dict[str, Any]) -> None:
    for checkpoint in history.checkpoints[:1]:
        check_same_settings(f"{history.run} holds a run", checkpoint.manifest.settings, learned)


def resumed_settings(
    request: Request, saved: CheckpointManifest, data: Mixture, instead: Values | None = None
) -> Settings:
    """What the command leaves open comes from the run, so a recipe whose defaults have changed changes nothing.

    A branch may have some values `instead` of the run's.
    """
    asked, instead = request.settings, instead or {}
    length = {"epochs": saved.command.epochs, "steps": saved.command.steps}
    if not any(length.values()):
        length = _length_of(saved, data.totals, is_in_epochs=not asked.schedule.steps)
    of_run = {key: value for key, value in saved.settings.items() if key in asked.learned()}
    of_run |= length | saved.command.routine
    inherited = Origin.of(saved.origin, DialogBertConfig.from_dict(saved.model)).settings if saved.origin else {}
    of_init = {flag: saved.settings[flag] for flag in inherited}
    settings = request.resolve(of_init, of_run | instead, saved.command.recipe)
    schedule = filled(settings.schedule, lr=saved.settings["lr"])  # a stated --lr_by_size may lack the run's size
    settings = tuned(replace(settings, schedule=schedule), data, is_pretrained=bool(saved.command.init))
    now, before = settings.by_flag(), tuned(asked, data).by_flag()
    if taken := [
        f"--{key} {now[key]}" for key in of_run if key not in instead and key in now and now[key] != before.get(key)
    ]:
        logger.info("The command leaves these open, so they are the run's: %s", " ".join(taken))
    return settings


def _length_of(saved: CheckpointManifest, totals: Totals, is_in_epochs: bool) -> dict[str, Any]:
    """Of a run that recorded only its last step."""
    packs_a_step = totals.packs_for(saved.settings["batch"])
    epochs = saved.last_step * packs_a_step // totals.packs
    if is_in_epochs and epochs * totals.packs > (saved.last_step - 1) * packs_a_step:
        return {"epochs": epochs, "steps": None}
    return {"epochs": None, "steps": saved.last_step}


def checksum_of(warm_start: WarmStart) -> str:
    digest = hashlib.sha256()
    for _, weight in sorted(warm_start.weights.items()):
        digest.update(weight.contiguous().numpy().data)
    return digest.hexdigest()[:16]


def check_same_init(settings: Settings, data: Mixture, saved: CheckpointManifest) -> None:
    name, began = settings.init, saved.command.init
    is_same = "init" not in settings.stated or (_is_its_start(name, data, saved) if name and began else name == began)
    if not is_same:
        start = (saved.origin if began == UNKNOWN else began) or "random weights"
        raise UserError(
            f"{settings.branch or settings.out} holds a run that started from {start}, and --init "
            f"{without_credentials(name or 'none')} does not give those weights; "
            "change --out, or drop --init to go on with that run"
        )


def _is_its_start(name: str, data: Mixture, saved: CheckpointManifest) -> bool:
    """A model is known by its weights, and one that is gone by its name. A run that recorded neither has its shape."""
    began = saved.command.init or ""
    try:
        warm_start = WarmStart.read(name, data)
    except NoModel:
        return began == UNKNOWN or Path(began).resolve() == Path(without_credentials(name)).resolve()
    except UserError:
        return False
    if began != UNKNOWN:
        return checksum_of(warm_start) == saved.settings["init"]
    origin = warm_start.origin
    stored = saved.settings | {"model.size": origin.settings["model.size"]}  # only a name for the shape
    is_alike = origin.shape.items() <= saved.model.items() and origin.settings.items() <= stored.items()
    return is_alike and warm_start.is_bert == (saved.origin != OF_DBERT)


def schedule_after(history: Catalog, settings: ScheduleSettings, totals: Totals) -> tuple[Schedule, str | None]:
    """The schedule, and the name of the checkpoint that it goes on from.

    One that would end the run is believed only if it is sound, since nothing will go on to load it.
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
