"""Samples a second of dbert's whole trainer, with all three objectives, beside the plain way. Both in fp32.

    python -m benchmarks.throughput --data URL

The two take turns in one process, because a machine's speed drifts. Start-up, a first step of each, validation and
saving are left out. Reading shards, building batches, DeepSpeed and logging are in.
"""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice, pairwise
from tempfile import TemporaryDirectory

import torch

from benchmarks.plain import BATCH, plain_steps
from benchmarks.trainer import Trainer
from dbert.arguments import Parser
from dbert.errors import reporting_to_user, require_positive
from dbert.training.ranks import joined_ranks
from dbert.training.signals import StopRequest

_DBERT_STEPS_A_ROUND = 2
_PLAIN_STEPS_A_ROUND = 5  # so that both take about as long


def samples_per_second(steps: Iterator[int], count: int, device: torch.device) -> float:
    started_at = time.perf_counter()
    samples = sum(islice(steps, count))
    if device.type == "cuda":
        torch.cuda.synchronize()
    return samples / (time.perf_counter() - started_at)


def compare(dbert: Iterator[int], plain: Iterator[int], rounds: int, device: torch.device) -> None:
    for steps in (dbert, plain):
        samples_per_second(steps, 1, device)
    print(f"{'round':>5} {'dbert, samples/s':>17} {f'plain (batch {BATCH})':>17} {'ratio':>6}")
    ratios = []
    for number in range(1, rounds + 1):
        ours = samples_per_second(dbert, _DBERT_STEPS_A_ROUND, device)
        theirs = samples_per_second(plain, _PLAIN_STEPS_A_ROUND, device)
        ratios.append(ours / theirs)
        print(f"{number:5} {ours:17.1f} {theirs:17.1f} {ratios[-1]:6.2f}", flush=True)
    print(
        f"median ratio {statistics.median(ratios):.2f} (from {min(ratios):.2f} to {max(ratios):.2f}), "
        f"on {device.type} with {torch.get_num_threads()} threads"
    )


def main() -> None:
    parser = Parser(prog="python -m benchmarks.throughput", description=__doc__)
    parser.add_argument("--data", required=True, metavar="URL", help="DailyDialog, from `dbert prepare`.")
    parser.add_argument("--size", default="small", help="The size of both models.")
    parser.add_argument("--batch", type=int, default=430, help="dbert's samples a step.")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    require_positive(rounds=flags.rounds)

    with TemporaryDirectory() as out, joined_ranks() as ranks:
        recipe = {"recipe": "dailydialog", "model.size": flags.size, "batch": flags.batch, "log_every": 20}
        trainer = Trainer.start(recipe | {"ds_config": "fp32", "data": flags.data, "out": out}, ranks)
        plain = plain_steps(trainer.plan.data, trainer.plan.model, ranks.device)
        with closing(trainer.loop.steps(StopRequest())) as steps:
            totals = chain([0], (progress.samples for progress in steps))
            compare((after - before for before, after in pairwise(totals)), plain, flags.rounds, ranks.device)


if __name__ == "__main__":
    with reporting_to_user():
        main()
