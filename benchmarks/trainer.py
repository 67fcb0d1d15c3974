"""The real trainer, started so that a benchmark can take its steps by hand."""

import argparse
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle
from typing import Self

import torch

from benchmarks.optimizer import LoneOptimizer
from benchmarks.racing import Steps
from dbert.checkpoint.attempt import Attempt
from dbert.data.mixture import Corpus
from dbert.errors import UserError
from dbert.ops import choice
from dbert.training.batches import Batches
from dbert.training.cluster import hardware
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.loop import Loop
from dbert.training.run import pretraining_module, start
from dbert.training.settings.describe import describe_plan
from dbert.training.settings.plan import Plan, make_plan
from dbert.training.settings.settings import read_request
from dbert.training.zero import compiling

# No benchmark takes a million steps, so the loop never validates or saves on the way.
NEVER_SAVING = [f"--{flag}=1000000" for flag in ("validate_every", "save_every", "save_minutes")]
_ENDLESS = ["--epochs=null", "--steps=1000000", *NEVER_SAVING]
_READY_STEPS = 64
# Rivals that lack one of dbert's kernels, and the attribute that switches it off.
WITHOUT: dict[str, tuple[object, str, object]] = {
    "torch_forms": (choice, "KERNEL_DEVICE_TYPE", "none"),
    "torch_attention": (compiling, "fuses_attention", lambda *_: False),
}


def parser_with_trainer_flags(module: str, docstring: str | None) -> argparse.ArgumentParser:
    """Its `parse_known_args` leaves the trainer's flags over."""
    return argparse.ArgumentParser(
        f"python -m benchmarks.{module}",
        description=docstring,
        epilog="Any other flag goes to the trainer; see `dbert train --help`.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )


def plan_benchmark(arguments: Sequence[str], ranks: Ranks) -> Plan:
    out = ranks.ask_first(lambda: time.strftime("runs/benchmark-%Y%m%d-%H%M%S"))
    request = read_request([f"--out={out}", *arguments, *_ENDLESS])
    if ranks.ask_first(request.settings.out.children):
        raise UserError(f"{request.settings.out} is not empty, and a benchmark must not take over a run")
    plan = make_plan(request, ranks)
    assert plan, "a new run has not finished"
    if ranks.is_first:
        describe_plan(plan, ranks)
    return plan


def only_corpus(plan: Plan) -> Corpus:
    if len(plan.data.corpora) > 1:
        raise UserError("this benchmark takes one corpus as --data")
    return plan.data.corpora[0]


@dataclass(frozen=True)
class Trainer:
    plan: Plan
    loop: Loop

    @classmethod
    def start(cls, plan: Plan, ranks: Ranks) -> Self:
        attempt = ranks.ask_first(lambda: Attempt.begin(plan.settings.out, ranks.count, plan.schedule.last_step))
        return cls(plan, start(plan, attempt, ranks, heartbeat=lambda: None))

    def steps(self) -> Steps:
        before = 0
        with closing(self.loop.steps(StopRequest())) as steps:
            for progress in steps:
                yield progress.samples - before
                before = progress.samples


def lone_trainer_steps(arguments: Sequence[str], rival: str = "") -> Steps:
    """For a process that has no trainer yet."""
    if rival in WITHOUT:
        setattr(*WITHOUT[rival])
    with joined_ranks() as ranks:
        yield from Trainer.start(plan_benchmark(arguments, ranks), ranks).steps()


def bare_steps(plan: Plan, device: torch.device) -> Steps:
    """The same model and micro-batches, ready on the device. No DeepSpeed, so in bf16 no fp32 weights either."""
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
    optimizer = LoneOptimizer(module, plan)
    for step, batches in enumerate(cycle(ready), 1):
        for batch in batches:
            (module(batch, batch.counts)["loss"] / len(batches)).backward()
        optimizer.step(schedule.lr(step))
        yield sum(batch.counts.samples for batch in batches)
