"""Plans a run, and makes every check that can refuse it. Planning claims no attempt, so it stops no live job."""

import logging
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from dbert.checkpoint.attempt import attempt_numbers, check_no_other_job
from dbert.checkpoint.format import Branch, Checkpoint, CheckpointManifest, CorpusRecord, StoredCommand
from dbert.checkpoint.pretrained import Pretrained
from dbert.console.credentials import without_credentials
from dbert.data.mixture import Mixture
from dbert.data.order import Handover, ShuffleWindow
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import config_for, shape_of, vocabulary_fields
from dbert.recipes import RECIPES
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.branching import branch_from, branch_model, branch_schedule, branch_settings, find_parent
from dbert.training.settings.corpora import open_data, sources_of, starting_at
from dbert.training.settings.handover import handover_from
from dbert.training.settings.history import (
    check_resumable,
    check_same_init,
    read_history,
    resumed_settings,
    schedule_after,
)
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request, Settings
from dbert.training.settings.tuning import REGULARISATION, graft_defaults, tuned
from dbert.training.settings.validation_budget import ValidationBudget
from dbert.training.warm_start import inherited_settings, read_init
from dbert.training.zero.ds_config import RecipeValues, implied_settings
from dbert.training.zero.execution import Execution, plan_execution
from dbert.training.zero.optimizer import check_apex

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """Holds all that is decided about a run before it starts."""

    settings: Settings  # with what they inherit from --init, or from the stored run
    data: Mixture
    model: DialogBertConfig
    hyperparameters: dict[str, Any]  # what a checkpoint must share with this run to be resumed
    schedule: Schedule
    planned_from: str | None  # the checkpoint that the schedule goes on from, which may yet prove damaged
    execution: Execution
    validation: ValidationBudget
    command: StoredCommand
    origin: str | None  # the kind of model that the run started from
    branch: Branch | None
    parent: Checkpoint | None  # what a branch starts from, while it has no checkpoint of its own
    is_new: bool  # whether the run has no checkpoint
    warm_start: Pretrained | None  # on the first rank, whose weights DeepSpeed gives to the others

    @property
    def window(self) -> ShuffleWindow:
        asked, handover = self.settings.schedule, self.branch.handover if self.branch else Handover()
        return ShuffleWindow(asked.shuffle_steps, self.data.totals.packs_for(asked.batch), handover)

    @property
    def epochs(self) -> float:
        """Returns the run's length in epochs of its mixture, from where it took that up."""
        return (self.schedule.end_position - self.data.start.position) / self.data.totals.packs

    @property
    def most_passes(self) -> float:
        """Returns how often those epochs go through the most repeated corpus."""
        return self.epochs * self.data.most_notable(self.data.repeats)

    @property
    def sources(self) -> list[CorpusRecord]:
        return sources_of(self.data, self.settings)

    def schedule_from(self, loaded: Checkpoint | None) -> Schedule:
        """Returns the schedule that follows the checkpoint that was really loaded, which may not be the planned one."""
        if (loaded.name if loaded else None) == self.planned_from:
            return self.schedule
        return Schedule.after(loaded.manifest if loaded else None, self.settings.schedule, self.data.totals)


@dataclass(frozen=True)
class _Start:
    """Holds what a new run takes from --init, a branch from its parent, and a stored run from its checkpoint."""

    settings: Settings
    model: DialogBertConfig
    chosen: list[str]  # the regularisation flags that were not left to dbert
    init: str | None = None
    init_checksum: str | None = None
    origin: str | None = None
    warm_start: Pretrained | None = None


def make_plan(request: Request, ranks: Ranks) -> Plan | None:
    """Reads the stored run, its parent, the data and --init, and plans the request. A finished run gives None."""
    history = ranks.on_rank_zero(lambda: read_history(request.settings.out))
    saved = next((checkpoint.manifest for checkpoint in history.checkpoints), None)
    parent = ranks.on_rank_zero(lambda: find_parent(request.settings, saved))
    data, branch = ranks.on_rank_zero(lambda: _data_and_branch(request.settings, saved, parent))
    request = ranks.on_rank_zero(lambda: request.with_more_steps_from(branch.step if branch else None))
    with ranks.sharing_errors():
        if ranks.is_first and parent:
            own = _start_of_branch(request, data, parent.manifest)
        elif ranks.is_first:
            own = _start_of_stored_run(request, data, saved) if saved else _start_of_new_run(request, data)
    start = ranks.on_rank_zero(lambda: replace(own, warm_start=None))

    settings = start.settings
    hyperparameters = settings.hyperparameters() | data.hyperparameters | {"init": start.init_checksum}
    check_resumable(history, hyperparameters)
    if parent and branch:
        schedule, planned_from = branch_schedule(parent.manifest, settings, data), None
        handover = ranks.on_rank_zero(lambda: handover_from(parent.manifest, data, settings))
        branch = branch.model_copy(update={"handover": handover})
    else:
        schedule, planned_from = ranks.on_rank_zero(lambda: schedule_after(history, settings.schedule, data.totals))
    if not schedule.steps:
        logger.info(f"{settings.out} has finished, at step {schedule.start.step}. To go on, raise --epochs or --steps.")
        return None
    owned = RecipeValues(settings.schedule.batch, schedule, settings.optimizer)
    execution = ranks.on_rank_zero(
        lambda: plan_execution(settings.ds_config, settings.execution, owned, data, start.model, ranks)
    )
    with ranks.sharing_errors():
        if settings.execution.apex:
            check_apex(settings.optimizer, ranks.device, execution.offloads)
        if ranks.is_first and not settings.probe:
            settings.out.probe()
        if ranks.is_first and history.is_empty:
            check_no_other_job(settings.out, attempt_numbers(settings.out), schedule.last_step, hyperparameters)
    validation = ValidationBudget.plan(settings, data, schedule, is_half_precision=execution.precision != "fp32")
    return Plan(
        settings=settings,
        data=data,
        model=start.model,
        hyperparameters=hyperparameters,
        schedule=schedule,
        planned_from=planned_from,
        execution=execution,
        validation=validation,
        command=_command_to_store(start, validation),
        origin=start.origin,
        branch=branch,
        parent=parent,
        is_new=history.is_empty,
        warm_start=own.warm_start if ranks.is_first else None,
    )


def _data_and_branch(
    settings: Settings, saved: CheckpointManifest | None, parent: Checkpoint | None
) -> tuple[Mixture, Branch | None]:
    data, branch = open_data(settings, parent.manifest if parent else saved), saved.branch if saved else None
    if parent and settings.branch:
        branch = branch_from(settings.branch, parent, data)
    return starting_at(branch.mix_start, data) if branch else data, branch


def _start_of_new_run(request: Request, data: Mixture) -> _Start:
    settings = request.settings
    if settings.recipe == "finetune" and "init" not in settings.typed:
        raise UserError(
            "--recipe finetune needs --init, the --out of `dbert consolidate`; "
            "or, to compare, --init none with the --model flags that made that model"
        )
    warm_start = read_init(settings.init, data) if settings.init else None
    implied = implied_settings(settings.ds_config, settings.execution)
    grafts: Literal["new", "trained"] | None = None
    if warm_start and (backbone := warm_start.fields(settings.model.form).get("backbone")):
        grafts = "new" if warm_start.converter else "trained"
        implied = graft_defaults(backbone, shape_of(warm_start.config), settings.schedule.batch) | implied
    asked = request.for_new_run(implied, inherited_settings(warm_start) if warm_start else {})
    settings, chosen = tuned(asked, data, grafts=grafts), [flag for flag in REGULARISATION if flag in asked.as_flags()]
    model = model_config(settings, data, warm_start)
    if not (warm_start and settings.init):
        return _Start(settings, model, chosen)
    init = without_credentials(settings.init)
    return _Start(settings, model, chosen, init, warm_start.checksum(), warm_start.description, warm_start)


def _start_of_stored_run(request: Request, data: Mixture, saved: CheckpointManifest) -> _Start:
    settings = resumed_settings(request, saved, data)
    check_same_init(settings, data, saved)
    model = DialogBertConfig.from_dict(saved.model)
    return _Start(settings, model, saved.command.chosen, saved.command.init, saved.settings["init"], saved.origin)


def _start_of_branch(request: Request, data: Mixture, parent: CheckpointManifest) -> _Start:
    settings = branch_settings(request, parent, data)
    check_same_init(settings, data, parent)
    model = branch_model(parent, settings)
    chosen = [flag for flag in REGULARISATION if flag in parent.command.chosen or flag in settings.typed]
    return _Start(settings, model, chosen, parent.command.init, parent.settings["init"], parent.origin)


def _command_to_store(start: _Start, budget: ValidationBudget) -> StoredCommand:
    """Records the validation packs as if they were typed, so that a longer run or a branch scores the same ones."""
    settings, length = start.settings, start.settings.schedule
    validation = replace(settings.validation, validate_packs=budget.packs)
    return StoredCommand(
        recipe=settings.recipe if settings.recipe in RECIPES else None,
        init=start.init,
        epochs=None if length.steps else length.epochs or 1,
        steps=length.steps,
        routine=asdict(settings.intervals) | asdict(settings.safeguards) | asdict(validation),
        chosen=start.chosen,
    )


def model_config(settings: Settings, data: Mixture, source: Pretrained | None = None) -> DialogBertConfig:
    roles = source.roles_with(data.roles) if source else data.roles
    return config_for(
        settings.model,
        **(source.fields(settings.model.form) if source else {}),
        **settings.objectives.heads,
        **data.limits.model_dump(),
        ngram_rows=min(settings.model.ngram_rows or 0, data.tokenizer.vocab_size**2),  # a toy vocabulary has few
        roles=roles if roles and settings.model.speakers else None,
        **vocabulary_fields(data.tokenizer),
    )
