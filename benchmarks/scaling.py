"""An estimate of a step on many GPUs, and of the batch that each number of them needs.

    python -m benchmarks.scaling --recipe weibo --data URL

It measures two things on this machine, unless they are given: one device's rate, and the host's time outside the CUDA
graph. The rest is arithmetic on the bytes that a step moves.
"""

import argparse
import math
import statistics
from dataclasses import dataclass
from itertools import count

import torch
from tabulate import tabulate

from benchmarks.host import host_seconds
from benchmarks.racing import Runner
from benchmarks.trainer import Trainer, parser_with_trainer_flags, plan_benchmark
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.model.dialogbert import DialogBert
from dbert.training.cluster.failures import explaining_failures
from dbert.training.cluster.ranks import Ranks, joined_ranks
from dbert.training.settings.plan import Plan
from dbert.training.settings.settings import read_request
from dbert.training.zero.muon import MUON_STATE, NEWTON_SCHULZ
from dbert.training.zero.optimizer import Group, parameter_groups

_GPUS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_WANTED_EFFICIENCY = 0.8
_SECONDS_A_HOP = 5e-6


@dataclass(frozen=True)
class Cluster:
    samples_per_second: float  # of one GPU that is kept busy
    host_seconds: float  # of a step, outside the graph
    weight_bytes: int  # gradients travel in the same type
    groups: int  # of the optimizer, each with its own collectives
    muon_seconds: float  # of one GPU that would orthogonalise every matrix
    gpus_a_node: int
    bytes_per_second_in_node: float
    bytes_per_second_between_nodes: float  # over all of a node's links

    def step_seconds(self, gpus: int, samples: float) -> float:
        """The gradients are reduce-scattered, and the new weights are all-gathered. Nothing overlaps."""
        bandwidth = self.bytes_per_second_in_node if gpus <= self.gpus_a_node else self.bytes_per_second_between_nodes
        around_the_ring = (gpus - 1) * (self.weight_bytes / gpus / bandwidth + self.groups * _SECONDS_A_HOP)
        return (samples / self.samples_per_second + self.muon_seconds) / gpus + self.host_seconds + 2 * around_the_ring

    def efficiency(self, gpus: int, samples: float) -> float:
        return samples / self.step_seconds(gpus, samples) / (gpus * self.samples_per_second)

    def batch_needed(self, gpus: int) -> int:
        """The least power of two."""
        return next(2**power for power in count() if self.efficiency(gpus, 2**power) >= _WANTED_EFFICIENCY)


def muon_flop(groups: list[Group]) -> int:
    """An iteration has two products with the matrix, and one of its Gram matrix with itself."""
    shapes = (sorted(matrix.shape) for group in groups if group.state == MUON_STATE for matrix in group.params)
    return len(NEWTON_SCHULZ) * sum(2 * short**2 * (2 * long + short) for short, long in shapes)


def measured_rate(plan: Plan, ranks: Ranks, host: float) -> float:
    """Without the host's seconds, which the estimate adds. They were timed apart, so at most half is taken off."""
    with Runner(Trainer.start(plan, ranks).steps(), ranks.device) as runner:
        laps = [runner.lap(3) for _ in range(3)]
    return statistics.median(lap.samples / max(lap.seconds - 3 * host, lap.seconds / 2) for lap in laps)


def report(cluster: Cluster, batch: float, epoch: int) -> None:
    rows = []
    for gpus in _GPUS:
        seconds = cluster.step_seconds(gpus, needed := cluster.batch_needed(gpus))
        as_given = [gpus, cluster.step_seconds(gpus, batch), cluster.efficiency(gpus, batch)]
        rows.append([*as_given, needed, seconds, math.ceil(epoch / needed), epoch / needed * seconds / 60])
    headers = [
        "GPUs",
        f"s a step of\n{batch:,.0f}",
        "\nefficiency",
        f"batch for\n{_WANTED_EFFICIENCY:.0%}",
        "its s\na step",
    ]
    headers += ["its steps\nan epoch", "its minutes\nan epoch"]
    print(tabulate(rows, headers, floatfmt=("", ".3f", ".0%", "", ".3f", "", ".1f"), intfmt=","))


def read_flags() -> tuple[argparse.Namespace, list[str]]:
    parser = parser_with_trainer_flags("scaling", __doc__)
    parser.add_argument(
        "--assume", type=float, nargs="+", metavar="X", help="Samples a second, and the host's seconds."
    )
    parser.add_argument(
        "--micro_batch", type=int, metavar="SAMPLES", help="To measure the rate on. By default --batch."
    )
    parser.add_argument("--gpus_a_node", type=int, default=4)
    parser.add_argument("--in_node", type=float, default=200, metavar="GB/S", help="NCCL's bus bandwidth.")
    parser.add_argument("--between_nodes", type=float, default=50, metavar="GB/S", help="The same, on several nodes.")
    parser.add_argument("--muon_tflops", type=float, default=300, metavar="X", help="A GPU's rate on its products.")
    parser.add_argument("--epoch", type=int, metavar="SAMPLES", help="By default, those of --data.")
    flags, trainer_flags = parser.parse_known_args()
    require_positive(**vars(flags) | {"assume": min(flags.assume or [1])})
    if len(flags.assume or []) > 2:
        raise UserError("--assume takes a GPU's samples a second, and after that the host's seconds at most")
    return flags, trainer_flags


def main() -> None:
    flags, trainer_flags = read_flags()
    rate, seconds = [*(flags.assume or []), None, None][:2]
    batch = read_request(trainer_flags).settings.schedule.batch
    with explaining_failures(), joined_ranks() as ranks:
        plan = plan_benchmark([*trainer_flags, f"--batch={flags.micro_batch or batch}"], ranks)
        if ranks.count > 1 or not plan.execution.is_flat:
            raise UserError("this runs in one process, and models ZeRO-1 or ZeRO-2 with one reduction a step")
        device = "assumed, in bf16" if rate else f"measured on one {ranks.device.type} device"
        dtype = torch.bfloat16 if rate else plan.execution.dtype
        host = "assumed" if seconds else "measured"
        seconds = seconds or host_seconds()
        rate = rate or measured_rate(plan, ranks, seconds)

    with torch.device("meta"):
        model = DialogBert(plan.model)
    weight_bytes, groups = model.num_parameters() * dtype.itemsize, parameter_groups(model, plan.settings.optimizer)
    muon = muon_flop(groups) / (flags.muon_tflops * 1e12)
    print(f"An ESTIMATE, for {weight_bytes / 1e6:,.0f} MB of weights.")
    print(f"{rate:,.0f} samples a second ({device}), and {1e3 * seconds:.1f} ms a step for the host ({host}).")
    print(f"Assumed: {flags.in_node:g} GB/s in a node of {flags.gpus_a_node}, and {flags.between_nodes:g} between.")
    print(f"Muon takes {1e3 * muon:.1f} ms of one GPU at an assumed {flags.muon_tflops:g} TFLOP/s, shared by all.\n")
    cluster = Cluster(
        rate,
        seconds,
        weight_bytes,
        len(groups),
        muon,
        flags.gpus_a_node,
        flags.in_node * 1e9,
        flags.between_nodes * 1e9,
    )
    report(cluster, batch, flags.epoch or plan.data.totals.samples)


if __name__ == "__main__":
    with reporting_to_user():
        main()
