"""An estimate of a ZeRO-2 step on many GPUs, and of the batch that each number of them needs.

    python -m benchmarks.scaling --recipe weibo --data URL

It measures two things on one device, unless they are given: the rate on a full micro-batch, and the time of a step of
one pack, which is the host's time to launch it. The rest is arithmetic on the bytes that ZeRO-2 moves.
"""

import argparse
import math
import statistics
from dataclasses import dataclass, replace

import torch
from tabulate import tabulate

from benchmarks.racing import Runner, Steps
from benchmarks.trainer import Trainer, parser_with_trainer_flags, plan_benchmark
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.model.dialogbert import DialogBert
from dbert.training.failures import explaining_failures
from dbert.training.feed import Work
from dbert.training.plan import Plan
from dbert.training.ranks import Ranks, joined_ranks

_GPUS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_GPUS_A_NODE = 8
_WANTED_EFFICIENCY = 0.8
_SECONDS_A_HOP = 5e-6


@dataclass(frozen=True)
class Cluster:
    samples_per_second: float  # of one GPU that is kept busy
    host_seconds: float  # to launch a micro-batch and an update, however small
    most_samples: int  # in a micro-batch
    weight_bytes: int  # gradients travel in the same type
    buckets: int
    bytes_per_second_in_node: float
    bytes_per_second_between_nodes: float  # over all of a node's links

    def step_seconds(self, gpus: int, samples: float) -> float:
        """Each micro-batch's gradients are all-reduced, and the new weights are all-gathered. Nothing overlaps."""
        micro_batches = math.ceil(samples / gpus / self.most_samples)
        compute = max(samples / gpus / self.samples_per_second, micro_batches * self.host_seconds)
        bandwidth = self.bytes_per_second_in_node if gpus <= _GPUS_A_NODE else self.bytes_per_second_between_nodes
        around_the_ring = (gpus - 1) * (self.weight_bytes / gpus / bandwidth + self.buckets * _SECONDS_A_HOP)
        return compute + (2 * micro_batches + 1) * around_the_ring  # an all-reduce goes round twice

    def efficiency(self, gpus: int, samples: float) -> float:
        return samples / self.step_seconds(gpus, samples) / (gpus * self.samples_per_second)

    def batch_needed(self, gpus: int) -> int | None:
        """The least power of two; None if the network is too slow for any."""
        batches = (2**power for power in range(30))
        return next((batch for batch in batches if self.efficiency(gpus, batch) >= _WANTED_EFFICIENCY), None)


def measure(plan: Plan, packs: int, ranks: Ranks) -> tuple[float, float]:
    """Samples a second, and the host's seconds."""
    execution = replace(
        plan.execution, micro_batches=1, config=plan.execution.config | {"gradient_accumulation_steps": 1}
    )
    loop = Trainer.start(replace(plan, execution=execution), ranks).loop

    def steps_of(packs: int) -> Steps:
        (batch,) = loop.feed.batches(range(packs))
        while True:
            loop.engine.step(Work(1, [batch], batch.counts, seconds_waited=0), lr=0)
            yield batch.counts.samples

    full, least = Runner(steps_of(packs), ranks.device), Runner(steps_of(1), ranks.device)
    with loop.monitor:
        rounds = [(full.lap(3).rate, least.lap(3).seconds / 3) for _ in range(3)]
    rate, seconds = map(statistics.median, zip(*rounds, strict=True))
    return rate, seconds


def report(cluster: Cluster, batch: float, epoch: int) -> None:
    rows = []
    for gpus in _GPUS:
        row = [gpus, cluster.step_seconds(gpus, batch), cluster.efficiency(gpus, batch)]
        if needed := cluster.batch_needed(gpus):
            seconds = cluster.step_seconds(gpus, needed)
            row += [needed, seconds, math.ceil(epoch / needed), epoch / needed * seconds / 60]
        rows.append(row)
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
    parser.add_argument("--assume", type=float, nargs=2, metavar=("SAMPLES_A_SECOND", "HOST_SECONDS"))
    parser.add_argument("--micro_batch", type=int, metavar="SAMPLES", help="By default, the trainer's on this device.")
    parser.add_argument("--in_node", type=float, default=200, metavar="GB/S", help="NCCL's bus bandwidth.")
    parser.add_argument("--between_nodes", type=float, default=50, metavar="GB/S", help="The same, on several nodes.")
    parser.add_argument("--epoch", type=int, metavar="SAMPLES", help="By default, those of --data.")
    flags, trainer_flags = parser.parse_known_args()
    require_positive(**vars(flags) | {"assume": min(flags.assume or [1])})
    if flags.assume and not flags.micro_batch:
        raise UserError("--assume needs --micro_batch, the most samples that such a GPU takes at once")
    return flags, trainer_flags


def main() -> None:
    flags, trainer_flags = read_flags()
    with explaining_failures(), joined_ranks() as ranks:
        plan = plan_benchmark(trainer_flags, ranks)
        execution, totals = plan.execution, plan.data.manifest.totals
        if ranks.count > 1 or execution.zero_stage != 2 or execution.offloads:
            raise UserError("this runs in one process, and models ZeRO-2 with no offload")
        micro_batch = flags.micro_batch or round(execution.micro_batch_packs * totals.samples_a_pack)
        rate, host_seconds = flags.assume or measure(plan, totals.packs_for(micro_batch), ranks)

    with torch.device("meta"):
        parameters = DialogBert(plan.model).num_parameters()
    weight_bytes = parameters * (torch.bfloat16 if flags.assume else execution.dtype).itemsize
    buckets = math.ceil(parameters / execution.config["zero_optimization"].get("reduce_bucket_size", parameters))
    source = "Assumed, in bf16" if flags.assume else f"Measured on one {ranks.device.type} device"
    print(f"An ESTIMATE, for {weight_bytes / 1e6:,.0f} MB of weights, and micro-batches of up to {micro_batch:,}.")
    print(f"{source}: {rate:,.0f} samples a second, and {host_seconds:.3f} s for the least step.")
    print(f"Assumed: {flags.in_node:g} GB/s in a node of {_GPUS_A_NODE}, and {flags.between_nodes:g} between nodes.\n")
    network = flags.in_node * 1e9, flags.between_nodes * 1e9
    cluster = Cluster(rate, host_seconds, micro_batch, weight_bytes, buckets, *network)
    report(cluster, plan.settings.schedule.batch, flags.epoch or totals.samples)


if __name__ == "__main__":
    with reporting_to_user():
        main()
