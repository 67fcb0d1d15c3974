"""Starts or resumes a run. All that can refuse it comes before the attempt is claimed, and so stops no live job."""

import logging
import math
from typing import Any

import torch

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.format import Checkpoint, Progress, checkpoints
from dbert.data.demo import ensure_demo_data
from dbert.data.frequencies import reply_token_counts
from dbert.data.split import Split, Totals
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig, ModelSettings
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.ops import choose_kernels
from dbert.storage import Location
from dbert.training.ds_config import Execution, plan_execution
from dbert.training.engine import Engine
from dbert.training.feed import Feed
from dbert.training.loop import Loop
from dbert.training.monitor import Monitor
from dbert.training.ranks import Ranks, joined_ranks
from dbert.training.saving import Saver, restore
from dbert.training.schedule import Schedule
from dbert.training.settings import Settings
from dbert.training.validation import Validator

logger = logging.getLogger(__name__)

_FEW_STEPS_AN_EPOCH = 50


def train(settings: Settings) -> None:
    with joined_ranks() as ranks:
        if loop := start(settings, ranks):
            for _ in loop.steps():
                pass
            logger.info("Done. To make a model folder: dbert consolidate %s --out model", settings.out)


def start(settings: Settings, ranks: Ranks) -> Loop | None:
    """The loop, ready for its first step; none if the run has finished."""
    data, held_out = ranks.ask_first(lambda: _open_data(settings))
    with ranks.together():
        model = _model_config(settings.model, data)
    learned = settings.learned() | {"data": data.manifest.fingerprint}
    checkpoint = ranks.ask_first(lambda: _checkpoint_to_resume(settings.out, learned))
    progress = checkpoint.manifest.progress if checkpoint else Progress()
    schedule = Schedule.plan(settings.schedule, data.manifest.totals, progress)
    if not schedule.steps:
        logger.info("%s has finished, at step %d. To go on, raise --epochs or --steps.", settings.out, progress.step)
        return None
    execution = ranks.ask_first(lambda: plan_execution(settings, schedule, data.manifest, model, ranks))
    validator = None
    if held_out:
        validator = Validator(held_out, settings.validate_packs, execution.micro_batch_packs, model, ranks)

    attempt = ranks.ask_first(lambda: Attempt.claim(settings.out))
    with ranks.together():
        attempt.check_visible()

    torch.manual_seed(settings.seed)
    module = Pretraining(DialogBert(model), settings.objectives)
    if checkpoint is None and settings.model.form == "improved":
        module.model.decoder.start_from_frequencies(ranks.ask_first(lambda: reply_token_counts(data)))
    kernels = choose_kernels(ranks.device, execution.dtype)
    if ranks.is_first:
        _describe_model(settings, module)
        _describe_steps(schedule, execution, data.manifest.totals, kernels, ranks)
    feed = Feed(data, settings.objectives, settings.seed, execution.micro_batches, ranks)
    engine = Engine(module, settings.optimizer, execution, feed.filler(), settings.seed, ranks)
    if checkpoint:
        restore(checkpoint, engine.state, ranks)
        logger.info("Resuming from %s", checkpoint.folder)

    saver = Saver(attempt, engine.state, learned, model, data.tokenizer, ranks)
    return Loop(schedule, settings.intervals, feed, engine, Monitor(attempt, schedule.steps, ranks), validator, saver)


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


def _model_config(settings: ModelSettings, data: Split) -> DialogBertConfig:
    return settings.config(
        **data.manifest.limits.model_dump(),
        vocab_size=data.tokenizer.vocab_size,
        pad_token_id=data.tokenizer.pad_id,
        decoder_start_token_id=data.tokenizer.cls_id,
        eos_token_id=data.tokenizer.sep_id,
    )


def _checkpoint_to_resume(run: Location, learned: dict[str, Any]) -> Checkpoint | None:
    checkpoint = next(checkpoints(run), None)
    if checkpoint is None:
        return None
    before = checkpoint.manifest.settings
    if changes := [
        f"--{key} was {before.get(key)}, now {now}" for key, now in learned.items() if before.get(key) != now
    ]:
        raise UserError(f"{run} holds a run with other settings ({'; '.join(changes)}); restore them, or change --out")
    return checkpoint


def _describe_model(settings: Settings, module: Pretraining) -> None:
    millions = sum(parameter.numel() for parameter in module.parameters()) / 1e6
    objectives = " + ".join(settings.objectives.weights).upper()
    logger.info(f"Model: {settings.model.size}, {settings.model.form} form, {millions:.1f}M parameters, {objectives}")


def _describe_steps(schedule: Schedule, execution: Execution, totals: Totals, kernels: str, ranks: Ranks) -> None:
    steps_an_epoch = math.ceil(totals.packs / schedule.packs_a_step)
    logger.info(
        f"Steps: {schedule.last_step:,}, of about {schedule.packs_a_step * totals.samples_a_pack:,.0f} samples "
        f"({schedule.packs_a_step} packs) each; {steps_an_epoch:,} steps an epoch"
    )
    logger.info(
        f"Ranks: {ranks.count} on {ranks.device.type}, ZeRO-{execution.zero_stage}, {execution.precision}, "
        f"{execution.micro_batches} x {execution.micro_batch_packs} packs each a step; ops: {kernels}"
    )
    if steps_an_epoch < _FEW_STEPS_AN_EPOCH:
        logger.warning(f"an epoch is only {steps_an_epoch} steps; on so little data, a smaller --batch learns more")
    if schedule.packs_a_step < ranks.count:
        logger.warning(f"{ranks.count - schedule.packs_a_step} of the ranks get no pack; raise --batch, or use fewer")
