"""Starts the real trainer so that a benchmark can take its steps one by one."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle
from typing import Self

import torch

from benchmarks.optimizer import StandaloneOptimizer
from benchmarks.racing import Steps
from dbert.checkpoint.attempt import Attempt
from dbert.data.mixture import PreparedCorpus
from dbert.errors import UserError
from dbert.ops import choice
from dbert.training.assembly import pretraining_module
from dbert.training.batches import Batches
from dbert.training.cluster import hardware
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.loop import Loop
from dbert.training.run import start
from dbert.training.settings.describe import describe_plan
from dbert.training.settings.plan import Plan, make_plan
from dbert.training.settings.settings import read_request
from dbert.training.settings.validation_budget import MOST_PACKS
from dbert.training.zero import compiling

# No benchmark takes a million steps, so the loop never validates or saves on the way.
NEVER_SAVING = [f"--{flag}=1000000" for flag in ("validate_every", "save_every", "save_minutes")]
SCORING_ALIKE = [f"--validate_packs={MOST_PACKS}", "--sample_replies=false"]  # whatever a run's length
_ENDLESS = ["--epochs=null", "--steps=1000000", *NEVER_SAVING]
_READY_STEPS = 64
# For each rival that lacks some of dbert's kernels: the module, attribute and value that switch those off.
KERNEL_SWITCHES: dict[str, tuple[object, str, object]] = {
    "reference_ops": (choice, "KERNEL_DEVICE_TYPE", "none"),
    "torch_attention": (compiling, "fuses_attention", lambda *_: False),
}


def parser_with_trainer_flags(module: str, docstring: str | None) -> argparse.ArgumentParser:
    """Returns a parser for the benchmark `module`, whose `parse_known_args` leaves the trainer's flags over."""
    return argparse.ArgumentParser(
        f"python -m benchmarks.{module}",
        description=docstring,
        epilog="Any other flag goes to the trainer; see `dbert train --help`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def plan_benchmark(arguments: Sequence[str], ranks: Ranks) -> Plan:
    """Plans a new, practically endless run from trainer flags. Its --out must be empty."""
    out = ranks.on_rank_zero(lambda: time.strftime("runs/benchmark-%Y%m%d-%H%M%S"))
    request = read_request([f"--out={out}", *arguments, *_ENDLESS])
    if ranks.on_rank_zero(request.settings.out.children):
        raise UserError(f"{request.settings.out} is not empty, and a benchmark must not take over a run")
    plan = make_plan(request, ranks)
    assert plan, "a new run has not finished"
    if ranks.is_first:
        describe_plan(plan, ranks)
    return plan


def only_corpus(plan: Plan) -> PreparedCorpus:
    if len(plan.data.corpora) > 1:
        raise UserError("this benchmark takes one corpus as --data")
    return plan.data.corpora[0]


@dataclass(frozen=True)
class SteppedTrainer:
    plan: Plan
    loop: Loop

    @classmethod
    def start(cls, plan: Plan, ranks: Ranks) -> Self:
        attempt = ranks.on_rank_zero(lambda: Attempt.begin(plan.settings.out, ranks.count, plan.schedule.last_step))
        return cls(plan, start(plan, attempt, ranks, on_progress=lambda: None))

    def steps(self) -> Steps:
        """Trains, and yields the number of samples in each step."""
        before = 0
        with closing(self.loop.steps(StopRequest())) as steps:
            for progress in steps:
                yield progress.samples - before
                before = progress.samples


def standalone_trainer_steps(arguments: Sequence[str], rival: str = "") -> Steps:
    """Trains in a process that has no trainer yet, without the kernels that `rival` switches off, if any."""
    if rival in KERNEL_SWITCHES:
        setattr(*KERNEL_SWITCHES[rival])
    with joined_ranks() as ranks:
        yield from SteppedTrainer.start(plan_benchmark(arguments, ranks), ranks).steps()


def bare_steps(plan: Plan, device: torch.device) -> Steps:
    """Trains the plan's model on prebuilt batches, without DeepSpeed, and so in bf16 without fp32 master weights."""
    settings, schedule, execution = plan.settings, plan.schedule, plan.execution
    source = Batches(plan.data, plan.model, settings.seed, execution.micro_batches.capacities)
    ready = [
        [batch.to(device) for batch in source.at(schedule.positions(step), execution.micro_batches.count)]
        for step in schedule.steps[:_READY_STEPS]
    ]
    hardware.set_up(device, is_fp32=execution.precision == "fp32")
    module = pretraining_module(plan).to(device, execution.dtype).train()
    if execution.compiles:
        compiling.compile_checked(module, ready[0][0])
    optimizer = StandaloneOptimizer(module, plan)
    for step, batches in enumerate(cycle(ready), 1):
        for batch in batches:
            (module(batch, batch.counts)["loss"] / len(batches)).backward()
        optimizer.step(schedule.lr(step))
        yield sum(batch.counts.samples for batch in batches)
