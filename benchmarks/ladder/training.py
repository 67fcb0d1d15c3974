"""Trains each rung with the real trainer, in processes of its own."""

import logging
import math
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

import torch

from benchmarks.ladder.rungs import Ladder, Rung
from benchmarks.launching import on_devices
from dbert.checkpoint.status import RunStatus
from dbert.data.order import part_of
from dbert.errors import UserError

logger = logging.getLogger("dbert")


@dataclass(frozen=True)
class Outcome:
    loss: float  # on validation after the last step, in nats a token
    seconds: float


@dataclass(frozen=True)
class _Slot:
    """Holds one job's part of the machine."""

    devices: list[str]
    environment: dict[str, str]


def train_all(ladder: Ladder, jobs: int) -> dict[str, Outcome]:
    """Trains the rungs that have not finished, and returns the outcomes of all, by name."""
    free: SimpleQueue[_Slot] = SimpleQueue()
    for slot in _divide_machine(jobs):
        free.put(slot)

    def train_in_a_free_slot(rung: Rung) -> Outcome:
        slot = free.get()
        try:
            return _train(rung, slot, ladder.out / f"{rung.name}.log")
        finally:
            free.put(slot)

    rungs = [ladder.top, *ladder.fitted] if jobs > 1 else ladder.rungs  # the longest runs beside the others
    with ThreadPoolExecutor(jobs) as pool:
        return {rung.name: outcome for rung, outcome in zip(rungs, pool.map(train_in_a_free_slot, rungs), strict=True)}


def _divide_machine(jobs: int) -> list[_Slot]:
    count = torch.cuda.device_count()
    variables = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // max(jobs, count))), **os.environ}
    if not count:  # the launcher would otherwise bring back a GPU that the user has hidden
        return [_Slot(["0"], variables | {"DS_ACCELERATOR": "cpu"})] * jobs
    if count < jobs:
        raise UserError(f"--jobs {jobs} is more than the {count} GPUs, and each job needs its own")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = visible.split(",") if visible else list(map(str, range(count)))
    shares = ([gpus[index] for index in part_of(range(count), job, jobs)] for job in range(jobs))
    return [_Slot(own, variables | {"NCCL_SOCKET_IFNAME": "lo"}) for own in shares]


def _train(rung: Rung, slot: _Slot, log: Path) -> Outcome:
    """Runs the trainer even for a finished rung, since it refuses one that had other settings or data."""
    command = [sys.executable, *on_devices(slot.devices), "dbert.train", *rung.arguments]
    logger.info("Starting %s; its log is %s", rung.name, log)
    with log.open("w") as output:
        if subprocess.call(command, env=slot.environment, stdout=output, stderr=output):
            errors = re.findall("dbert: error: (.*)", log.read_text(errors="replace"))
            raise UserError(f"{rung.name} did not finish: {errors[0] if errors else f'see {log}'}")
    status = RunStatus.read(rung.settings.out)
    assert status, "the trainer has finished"
    if not (score := status.catalog.checkpoints[0].manifest.score):
        raise UserError(f"{rung.name} has diverged; see {log}")
    logger.info(f"Finished {rung.name}: perplexity {score.perplexity:.2f}")
    return Outcome(math.log(score.perplexity), status.seconds)
