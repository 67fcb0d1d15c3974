"""Carries out one run of a study: trains dbert or a baseline, scores it, and writes the result.

A baseline gets the time that dbert takes with the same flags. The two first take turns for a few steps, and the ratio
of their speeds sets its number of steps, so that its learning rate too falls to zero as its time ends. Its later runs
are told that number, so that they do not differ by the clock's noise.
"""

import argparse
import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from tempfile import TemporaryDirectory
from typing import get_args

import torch

from benchmarks.baselines import BASELINES
from benchmarks.baselines.training import baseline_steps
from benchmarks.racing import LocalContender, Steps
from benchmarks.study.results import (
    CURVE_PACKS,
    ScoredSplit,
    Scores,
    StudyResult,
    fingerprints,
    result_settings,
    scored_packs,
)
from benchmarks.trainer import NEVER_SAVING, SteppedTrainer, only_corpus, parser_with_trainer_flags, plan_benchmark
from dbert.checkpoint.format import Progress
from dbert.data.mixture import Mixture
from dbert.data.order import part_of
from dbert.data.split import Split
from dbert.errors import reporting_to_user
from dbert.evaluation.perplexity import HeldOutPacks, Scorer, scorer
from dbert.model.pretraining import model_from_weights
from dbert.storage import Location
from dbert.training.cluster.failures import explaining_failures
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.settings.plan import Plan, make_plan
from dbert.training.settings.schedule import Schedule
from dbert.training.settings.settings import read_request

logger = logging.getLogger("dbert")

_CURVE_POINTS = 8
_NEVER_GIVING_UP = "--max_skipped_steps=1000000"  # to diverge is a result, and its scores show it
_RACE_SHARE, _MOST_RACE_ROUNDS = 0.02, 12  # of a run's steps


@dataclass(frozen=True)
class Learner:
    """Gives dbert and the baselines one interface for training and scoring."""

    steps: Steps
    step_count: int
    parameters: int
    scorer: Callable[[], Scorer]  # uses the weights as they are at the call


def dbert_learner(plan: Plan, ranks: Ranks) -> Learner:
    # The trainer gets no validation split, since validating would count as training time.
    trainer = SteppedTrainer.start(replace(plan, data=Mixture.of(only_corpus(plan).train)), ranks)
    state = trainer.loop.engine.state
    parameters = sum(shape.numel() for shape in state.shapes.values())
    return Learner(
        trainer.steps(),
        plan.schedule.last_step,
        parameters,
        lambda: scorer(model_from_weights(plan.model, state.weights())),
    )


def baseline_learner(name: str, plan: Plan, device: torch.device) -> Learner:
    torch.manual_seed(plan.settings.seed)
    model = BASELINES[name](plan.model)
    model.start_from(plan.data)
    parameters = sum(parameter.numel() for parameter in model.to(device).parameters())
    return Learner(baseline_steps(model, plan), plan.schedule.last_step, parameters, lambda: model.eval().reply_losses)


def steps_in_equal_time(name: str, plan: Plan, arguments: list[str], ranks: Ranks) -> int:
    """Races the baseline `name` against dbert. Returns how many of its steps take as long as dbert's whole run."""
    raced_steps = math.ceil(_RACE_SHARE * plan.schedule.last_step)
    rounds = min(raced_steps, _MOST_RACE_ROUNDS)
    endless = plan_benchmark([*arguments, _NEVER_GIVING_UP, f"--out={plan.settings.out / 'race'}"], ranks)
    with (
        LocalContender(dbert_learner(endless, ranks).steps, ranks.device) as ours,
        LocalContender(baseline_learner(name, endless, ranks.device).steps, ranks.device) as theirs,
    ):
        _warm_up, *laps = [
            [runner.lap(raced_steps // rounds).seconds for runner in (ours, theirs)] for _ in range(1 + rounds)
        ]
    our_seconds, their_seconds = map(sum, zip(*laps, strict=True))
    logger.info(f"{name} takes {our_seconds / their_seconds:.2f} steps in the time of one of dbert's")
    return max(1, round(plan.schedule.last_step * our_seconds / their_seconds))


def with_step_count(plan: Plan, steps: int) -> Plan:
    """Returns the plan with another length, of which the warm-up keeps its share."""
    warmup_steps = round(plan.schedule.warmup_steps * steps / plan.schedule.last_step)
    length = replace(plan.settings.schedule, epochs=None, steps=steps, warmup=warmup_steps)
    return replace(plan, schedule=Schedule.plan(length, plan.data.totals, Progress()))


def score(learner: Learner, split: Split, packs: int, plan: Plan) -> Scores | None:
    """Scores the split's first `packs` packs. Returns None if the run has diverged."""
    losses = HeldOutPacks.read(split, range(min(packs, split.manifest.totals.packs))).losses(
        learner.scorer(), plan.execution.micro_batches.packs
    )
    if not math.isfinite(losses.sums.perplexity + losses.sums.context_gain):
        return None
    return Scores(
        perplexity=losses.sums.perplexity,
        perplexity_per_sample=losses.perplexity_per_sample,
        context_gain=losses.sums.context_gain,
    )


def train(learner: Learner, validation: Split, plan: Plan, device: torch.device) -> list[tuple[float, float]]:
    """Trains, and returns a curve of seconds and perplexity. The seconds leave out the start-up and the scoring."""
    curve, seconds = [], 0.0
    with closing(learner.steps) as steps:
        for point in range(_CURVE_POINTS):
            if not (part := part_of(range(learner.step_count), point, _CURVE_POINTS)):
                continue
            started_at = time.perf_counter()
            sum(islice(steps, len(part)))
            torch.get_device_module(device).synchronize()
            seconds += time.perf_counter() - started_at
            if not (scores := score(learner, validation, CURVE_PACKS, plan)):
                break
            logger.info(f"step {part.stop}/{learner.step_count}: {seconds:,.0f} s, perplexity {scores.perplexity:.2f}")
            curve.append((seconds, scores.perplexity))
    return curve


def train_and_score(
    arguments: list[str], baseline: str | None, baseline_step_count: int | None, last_split: ScoredSplit, ranks: Ranks
) -> StudyResult:
    with TemporaryDirectory() as scratch:
        plan = make_plan(read_request([*arguments, *NEVER_SAVING, _NEVER_GIVING_UP, f"--out={scratch}"]), ranks)
        assert plan, "a new run has not finished"
        splits = {name: Split.open(only_corpus(plan).url, name) for name in {"validation", last_split}}
        if baseline:
            steps = baseline_step_count or steps_in_equal_time(baseline, plan, arguments, ranks)
            learner = baseline_learner(baseline, with_step_count(plan, steps), ranks.device)
        else:
            learner = dbert_learner(plan, ranks)
        curve = train(learner, splits["validation"], plan, ranks.device)
    packs = scored_packs(plan.settings)
    scores = {name: found for name in sorted(splits) if (found := score(learner, splits[name], packs, plan))}
    return StudyResult(
        settings=result_settings(plan.settings, baseline, fingerprints(only_corpus(plan).url, last_split)),
        device=device_name(ranks.device),
        parameters=learner.parameters,
        steps=learner.step_count,
        curve=curve,
        scores=scores if len(scores) == len(splits) else {},
    )


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{torch.cpu.get_capabilities()['cpu_name']}, threads: {torch.get_num_threads()}"


def read_flags() -> tuple[argparse.Namespace, list[str]]:
    parser = parser_with_trainer_flags("study.single_run", __doc__)
    parser.add_argument("--result", type=Location, required=True)
    parser.add_argument("--baseline", choices=BASELINES)
    parser.add_argument("--baseline_steps", type=int)
    parser.add_argument("--split", choices=get_args(ScoredSplit), default="validation")
    return parser.parse_known_args()


if __name__ == "__main__":
    flags, trainer_flags = read_flags()
    with reporting_to_user(), explaining_failures(), joined_ranks() as ranks:
        result = train_and_score(trainer_flags, flags.baseline, flags.baseline_steps, flags.split, ranks)
        flags.result.publish(result.encode())
