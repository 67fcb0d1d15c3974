"""The preflight: all that can refuse a run. It claims no attempt, so it stops no live job."""

import logging
from dataclasses import dataclass
from typing import Any

from dbert.checkpoint.catalog import Catalog
from dbert.checkpoint.format import CheckpointManifest, Progress
from dbert.data.demo import ensure_demo_data
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.storage import Location
from dbert.training.ds_config import Execution, plan_execution
from dbert.training.optimizer import check_apex
from dbert.training.ranks import Ranks
from dbert.training.schedule import Schedule
from dbert.training.settings import Settings, read_settings
from dbert.training.warm_start import Origin, WarmStart

logger = logging.getLogger(__name__)

# What a run did whose checkpoints do not name them.
_BEFORE_THEY_WERE_SETTINGS = {
    "model.token_turns": 0,
    "model.copying": False,
    "model.shared_embeddings": False,
    "objectives.mur_task": "regression",
    "objectives.duor_task": "ranking",
}


@dataclass(frozen=True)
class Plan:
    settings: Settings  # with what they inherit from --init
    data: Split
    held_out: Split | None
    model: DialogBertConfig
    learned: dict[str, Any]  # what a checkpoint must share with this run to be resumed
    schedule: Schedule  # from the newest checkpoint, which may yet prove damaged
    execution: Execution
    origin: Origin | None
    warm_start: WarmStart | None  # on the first rank, whose weights DeepSpeed gives to the others


def make_plan(settings: Settings, ranks: Ranks) -> Plan | None:
    """None if the run has finished."""
    data, held_out = ranks.ask_first(lambda: _open_data(settings))
    with ranks.together():
        origin, warm_start = _find_origin(settings, data) if ranks.is_first else (None, None)
    origin = ranks.ask_first(lambda: origin)
    with ranks.together():
        settings = read_settings(settings.arguments, origin.settings) if origin else settings
        model = _model_config(settings, data, origin)
    learned = settings.learned() | {"data": data.manifest.fingerprint}
    schedule = ranks.ask_first(lambda: _schedule(settings, data, read_history(settings.out, learned)))
    if not schedule.steps:
        logger.info(f"{settings.out} has finished, at step {schedule.start.step}. To go on, raise --epochs or --steps.")
        return None
    execution = ranks.ask_first(lambda: plan_execution(settings, schedule, data, model, ranks))
    with ranks.together():
        if settings.apex:
            check_apex(ranks.device, execution.offloads)
        if ranks.is_first:
            settings.out.probe()
    return Plan(settings, data, held_out, model, learned, schedule, execution, origin, warm_start)


def read_history(run: Location, learned: dict[str, Any]) -> Catalog:
    catalog = Catalog.read(run)
    if catalog.is_empty:
        return catalog
    if not catalog.checkpoints:
        raise catalog.nothing_sound()
    saved = catalog.checkpoints[0].manifest.settings
    before = _BEFORE_THEY_WERE_SETTINGS | {"model.attention_dropout": saved.get("model.dropout")} | saved
    if changes := [
        f"--{key} was {before.get(key)}, now {now}" for key, now in learned.items() if before.get(key) != now
    ]:
        raise UserError(f"{run} holds a run with other settings ({'; '.join(changes)}); restore them, or change --out")
    return catalog


def _schedule(settings: Settings, data: Split, history: Catalog) -> Schedule:
    """A checkpoint that would end the run is believed only if it is sound, since nothing will go on to load it."""
    for checkpoint in history.checkpoints:
        schedule = Schedule.plan(settings.schedule, data.manifest.totals, checkpoint.manifest.progress)
        _refuse_shorter(settings.out, checkpoint.manifest, schedule)
        if schedule.steps or checkpoint.is_sound():
            return schedule
    return Schedule.plan(settings.schedule, data.manifest.totals, Progress())


def _refuse_shorter(run: Location, saved: CheckpointManifest, schedule: Schedule) -> None:
    """A forgotten --epochs would otherwise take the learning rate to zero, and end the run."""
    if saved.progress.step < saved.last_step and schedule.last_step < saved.last_step:
        raise UserError(
            f"{run} holds a longer run (it was {saved.last_step:,} steps, now {schedule.last_step:,}); "
            "restore --epochs or --steps, or change --out"
        )


def _open_data(settings: Settings) -> tuple[Split, Split | None]:
    url = settings.data or settings.out / "data"
    if settings.data is None:
        logger.info(
            "This is the demo, on a synthetic corpus. For real data, run `dbert prepare FILE --out DATA`, "
            "and then train with `--recipe weibo --data DATA`, or another recipe."
        )
        ensure_demo_data(url)
    data, held_out = Split.open(url, "train"), Split.find(url, "validation")
    data.check_shard_sizes()
    if held_out is None:
        logger.warning("%s has no validation split, so the run will not be scored; `prepare --holdout` makes one", url)
    elif (held_out.manifest.tokenizer, held_out.manifest.limits) != (data.manifest.tokenizer, data.manifest.limits):
        raise UserError(f"{held_out.folder} has another tokenizer or other limits than {data.folder}; prepare it again")
    return data, held_out


def _find_origin(settings: Settings, data: Split) -> tuple[Origin | None, WarmStart | None]:
    if checkpoints := Catalog.read(settings.out).checkpoints:
        origin = Origin.remembered_by(checkpoints[0].manifest)
        if settings.init or origin:
            start = origin.description if origin else "random weights"
            logger.info("%s holds a run that started from %s, so --init is ignored", settings.out, start)
        return origin, None
    if not settings.init:
        return None, None
    warm_start = WarmStart.read(settings.init, data)
    return warm_start.origin, warm_start


def _model_config(settings: Settings, data: Split, origin: Origin | None) -> DialogBertConfig:
    return settings.model.config(
        **(origin.shape if origin else {}),
        **settings.objectives.heads,
        **data.manifest.limits.model_dump(),
        vocab_size=data.tokenizer.vocab_size,
        pad_token_id=data.tokenizer.pad_id,
        decoder_start_token_id=data.tokenizer.cls_id,
        eos_token_id=data.tokenizer.sep_id,
    )
