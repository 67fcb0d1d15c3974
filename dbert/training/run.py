"""Starts or resumes a run, and sees it to its end."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial
from itertools import islice

import torch

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.commit import Committer
from dbert.checkpoint.comparison import hparams_of
from dbert.checkpoint.format import CheckpointManifest, Progress
from dbert.data.frequencies import reply_token_counts
from dbert.errors import Outage, UserError
from dbert.model.dialogbert import DialogBert
from dbert.model.pretraining import Pretraining
from dbert.ops import choose_kernels
from dbert.packing.parcel import Parcel
from dbert.storage.manifest import StoredFile
from dbert.training.batches import Batches
from dbert.training.cluster import hardware, slurm
from dbert.training.cluster.failures import Watchdog, explaining_failures
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.leaks import Leaks
from dbert.training.loader import Loader
from dbert.training.loop import Loop
from dbert.training.monitor import Monitor
from dbert.training.profiling import profiled
from dbert.training.resuming import load_parent, resume
from dbert.training.saving import Saver, SaveTimer
from dbert.training.settings.describe import describe_dry_run, describe_plan
from dbert.training.settings.history import check_resumable, read_history
from dbert.training.settings.plan import Plan, make_plan
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import Request
from dbert.training.validation import PastScores, Validator
from dbert.training.zero import graph
from dbert.training.zero.compiling import compile_checked
from dbert.training.zero.engine import Engine, EngineSettings
from dbert.training.zero.flat_engine import FlatEngine
from dbert.training.zero.hooked_engine import HookedEngine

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
    if settings.dry_run:
        if ranks.is_first:
            describe_dry_run(plan, ranks)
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
    settings, parts = plan.settings, plan.execution.micro_batches
    leaks, validator = leaks or Leaks.find(plan, ranks, on_progress), None
    ranks.on_rank_zero(lambda: leaks.store(plan))
    if leaks.can_score:
        validator = Validator(plan.data, leaks.kept, settings.validation, parts.packs, plan.model, ranks, on_progress)

    # Again, since the job that was just superseded may have saved and pruned after the plan was made.
    history = ranks.on_rank_zero(lambda: read_history(settings.out))
    check_resumable(history, plan.hyperparameters)
    if any(checkpoint.manifest.branch != plan.branch for checkpoint in history.checkpoints):
        raise UserError(f"another job has just begun {settings.out} from elsewhere; change --out")
    parent = plan.parent if history.is_empty else None

    module = _initial_module(plan, history.is_empty and not parent, ranks)
    logger.info("Attempt %d; ops: %s", attempt.number, choose_kernels(ranks.device, plan.execution.dtype))
    batches = Batches(
        plan.data,
        plan.model,
        settings.seed,
        parts.capacities,
        plan.execution.is_flat,
        plan.window,
        plan.schedule.packs_a_step,
    )
    engine = _start_engine(module, plan, batches, ranks)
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
    loader = Loader(batches, parts.count, ranks)
    return Loop(schedule, settings.intervals, loader, engine, monitor, validator, timer, saver, ranks)


def pretraining_module(plan: Plan) -> Pretraining:
    module = Pretraining(DialogBert(plan.model), plan.settings.objectives)
    if plan.execution.micro_batches.checkpointing == "full":
        module.checkpoint_activations()
    if plan.execution.micro_batches.checkpointing == "selective":
        module.checkpoint_selectively()
    return module


def _initial_module(plan: Plan, is_new: bool, ranks: Ranks) -> Pretraining:
    hardware.set_up(ranks.device, is_fp32=plan.execution.precision == "fp32")
    torch.manual_seed(plan.settings.seed)
    module = pretraining_module(plan)
    if is_new and plan.settings.model.form == "improved":
        module.model.decoder.start_from_frequencies(ranks.on_rank_zero(lambda: reply_token_counts(plan.data)))
    if plan.warm_start:
        plan.warm_start.copy_into(module.model)
        plan.warm_start.weights.clear()  # the plan that holds them lasts as long as the run
    return module


def _start_engine(module: Pretraining, plan: Plan, batches: Batches, ranks: Ranks) -> Engine:
    settings, execution, parts = plan.settings, plan.execution, plan.execution.micro_batches
    switches = settings.execution
    own = EngineSettings(settings.optimizer, switches.apex, settings.seed, settings.safeguards.max_skipped_steps)
    if execution.is_flat:
        engine: Engine = FlatEngine(module, own, execution, ranks)
    else:
        engine = HookedEngine(module, own, execution, Parcel.of(batches.filler()), ranks)
    wants_graph = switches.cuda_graph and parts.capacities and ranks.device.type == graph.GRAPH_DEVICE_TYPE
    if not (wants_graph or execution.compiles):
        return engine

    with ranks.sharing_errors():
        examples = [Parcel.of(batch) for batch in islice(batches.examples(parts.packs), 2)]
    if execution.compiles:
        with ranks.first_node_first():  # on NFS, reading a cached file fails while another node replaces it
            compile_checked(module, examples[0].to(ranks.device).batch, engine.autocast_dtype)
    if wants_graph and not isinstance(engine, FlatEngine):
        logger.info("No CUDA graph: ZeRO-3, offloading, autocast and a lack of memory each need DeepSpeed's hooks")
    # Now, before the loader's threads begin to pin memory.
    if wants_graph and isinstance(engine, FlatEngine) and engine.capture(*examples):
        logger.info("Forward and backward are a CUDA graph, whose first replay equals an eager pass")
    return engine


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
