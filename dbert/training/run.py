"""Starts or resumes a run, and sees it to its end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.commit import Committer
from dbert.checkpoint.comparison import hparams_of
from dbert.checkpoint.format import CheckpointManifest, Progress
from dbert.errors import Outage, UserError
from dbert.ops import choose_kernels
from dbert.storage.manifest import StoredFile
from dbert.training.assembly import assemble
from dbert.training.cluster import slurm
from dbert.training.cluster.failures import Watchdog, explaining_failures
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.leaks import Leaks
from dbert.training.loop import Loop
from dbert.training.monitor import Monitor
from dbert.training.probe import estimate_time
from dbert.training.profiling import profiled
from dbert.training.resuming import load_parent, resume
from dbert.training.saving import Saver, SaveTimer
from dbert.training.settings.describe import describe_dry_run, describe_plan
from dbert.training.settings.history import check_resumable, read_history
from dbert.training.settings.plan import Plan, make_plan
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request
from dbert.training.validation import PastScores, Validator

logger = logging.getLogger(__name__)


def train(request: Request, stop: StopRequest) -> bool:
    """Trains a run from where it stands, and returns false if it was stopped before its end."""
    minutes = request.settings.safeguards.hang_minutes
    timeout = timedelta(minutes=minutes + 1)  # the watchdog speaks first
    try:
        with Watchdog(minutes) as watchdog, explaining_failures(), joined_ranks(timeout) as ranks:
            is_done = _plan_and_train(request, stop, watchdog, ranks)
            slurm.ask_for_requeue(not is_done)
    except UserError as error:
        if not isinstance(error, Outage):
            slurm.ask_for_requeue(False)
        raise
    return is_done


def _plan_and_train(request: Request, stop: StopRequest, watchdog: Watchdog, ranks: Ranks) -> bool:
    plan = make_plan(request, ranks)
    if plan is None:
        return True
    settings = plan.settings
    if ranks.is_first:
        describe_plan(plan, ranks)
    leaks = Leaks.find(plan, ranks, on_progress=watchdog.reset)
    if settings.dry_run or settings.probe:
        ranks.on_rank_zero(lambda: describe_dry_run(plan, ranks))
        if settings.probe:
            _probe(plan, leaks, ranks, watchdog.reset)
        return True

    for url in (settings.out, *(corpus.train.folder for corpus in plan.data.corpora)):
        url.retry.trust_all()
    with claimed(plan, ranks) as attempt:
        loop = start(plan, attempt, ranks, watchdog.reset, leaks)
        progress = loop.schedule.start
        steps: Iterator[Progress] = loop.steps(stop)
        if settings.profile:
            steps = profiled(steps, len(loop.schedule.steps), settings.out, ranks)
        for progress in steps:  # noqa: B007
            watchdog.reset()
    if progress.step < loop.schedule.last_step:
        logger.info("Stopped at step %d, which is saved. The same command goes on from there.", progress.step)
        return False
    logger.info("Done. To make a model folder: dbert consolidate %s --out model", settings.out)
    return True


def _probe(plan: Plan, leaks: Leaks, ranks: Ranks, on_progress: Callable[[], None]) -> None:
    validator = Validator(plan, leaks.kept, ranks, on_progress) if leaks.can_score else None
    logger.info("Timing a few steps; ops: %s", choose_kernels(ranks.device, plan.execution.dtype))
    engine, loader = assemble(plan, is_new=True, ranks=ranks)
    estimate = estimate_time(plan, loader, engine, validator, ranks, on_progress)
    if ranks.is_first:
        print(estimate)


@contextmanager
def claimed(plan: Plan, ranks: Ranks) -> Iterator[Attempt]:
    """Takes the run over from any other job that has the same settings."""
    out, unsaved = plan.settings.out, plan.hyperparameters if plan.is_new else None
    attempt = ranks.on_rank_zero(lambda: Attempt.begin(out, ranks.count, plan.schedule.last_step, unsaved))
    heartbeat = attempt.heartbeat
    if unsaved and ranks.is_first:
        heartbeat.start()
    try:
        with ranks.sharing_errors():
            attempt.check_visible()
        yield attempt
    except BaseException:
        heartbeat.end()  # on any rank, since the launcher may kill the first before it can
        raise


def start(
    plan: Plan, attempt: Attempt, ranks: Ranks, on_progress: Callable[[], None], leaks: Leaks | None = None
) -> Loop:
    """Returns the loop, ready for its next step.

    A validation calls `on_progress` as it goes, since it may take far longer than a step.
    """
    settings, leaks = plan.settings, leaks or Leaks.find(plan, ranks, on_progress)
    ranks.on_rank_zero(lambda: leaks.store(plan))
    validator = Validator(plan, leaks.kept, ranks, on_progress) if leaks.can_score else None

    # Again, since the job that was just superseded may have saved and pruned after the plan was made.
    history = ranks.on_rank_zero(lambda: read_history(settings.out))
    check_resumable(history, plan.hyperparameters)
    if any(checkpoint.manifest.branch != plan.branch for checkpoint in history.checkpoints):
        raise UserError(f"another job has just begun {settings.out} from elsewhere; change --out")
    parent = plan.parent if history.is_empty else None

    logger.info("Attempt %d; ops: %s", attempt.number, choose_kernels(ranks.device, plan.execution.dtype))
    engine, loader = assemble(plan, history.is_empty and not parent, ranks)
    if parent:
        load_parent(parent, engine.state, ranks)
    history = resume(history, engine.state, ranks)
    schedule = plan.schedule_from(next(iter(history.checkpoints), None))
    scores = validator.past_scores(history.checkpoints) if validator else PastScores()

    monitor = Monitor(attempt, schedule, plan, engine.autocast_dtype or plan.execution.dtype, ranks)
    hparams = hparams_of(plan.hyperparameters, plan.command.init, plan.sources, plan.branch, schedule.last_step)
    monitor.log_settings(hparams)
    timer = SaveTimer(settings.intervals, schedule.start.step, scores.best_perplexity)
    committer = Committer(attempt, plan.data.tokenizer, settings.safeguards.keep, frozenset(history.unreadable))
    saver = Saver(committer, engine.state, _manifest_of(plan, schedule, scores, leaks.init_data), monitor.flush, ranks)
    if parent:  # from here on, the branch needs it no more
        saver.begin(schedule.start, None)
        saver.finish()
    log_every, validate_every = settings.intervals.log_every, plan.validation.every
    return Loop(schedule, log_every, validate_every, loader, engine, monitor, validator, timer, saver, ranks)


def _manifest_of(
    plan: Plan, schedule: Schedule, scores: PastScores, init_data: list[str]
) -> Callable[..., CheckpointManifest]:
    """Returns a manifest's constructor, with all fields filled in that this job's checkpoints share."""
    return partial(
        CheckpointManifest,
        last_step=schedule.last_step,
        rewarmup=schedule.rewarmup,
        branch=plan.branch,
        corpora=plan.sources,
        validation=scores.packs_name,
        rescored=scores.rescored,
        command=plan.command,
        settings=plan.hyperparameters,
        model=plan.model.to_diff_dict(),
        origin=plan.origin,
        init_data=init_data,
        tokenizer=StoredFile.of("tokenizer.json", plan.data.tokenizer.definition),
    )
