"""Samples a second that one loader worker turns into batches for all three objectives, from local shards.

    python -m benchmarks.loading --data FOLDER

It takes turns with stock webdataset, which merely reads the same shards: it checks, decodes and collates nothing.
"""

import statistics
import time
from collections.abc import Callable

import torch
import webdataset

from benchmarks.defaults import DEFAULT_MODEL
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.storage import Location
from dbert.training.batches import Batches


def per_second(count: Callable[[], float]) -> float:
    started_at = time.perf_counter()
    return count() / (time.perf_counter() - started_at)


def main() -> None:
    parser = Parser(prog="python -m benchmarks.loading", description=__doc__)
    parser.add_argument("--data", required=True, metavar="FOLDER", help="From `dbert prepare`.")
    parser.add_argument("--batch", type=int, default=4096, help="Samples a batch.")
    parser.add_argument("--rounds", type=int, default=7, help="Each is one epoch.")
    flags = parser.parse_args()
    require_positive(rounds=flags.rounds, batch=flags.batch)

    torch.set_num_threads(1)
    split = Split.open(Location(flags.data), "train")
    totals, urls = split.manifest.totals, [(split.folder / shard.name).url for shard in split.manifest.shards]
    batches = Batches(Mixture.of(split), DEFAULT_MODEL)
    epoch, size = range(totals.packs), totals.packs_for(flags.batch)

    def ours() -> float:
        steps = (epoch[start : start + size] for start in epoch[::size])
        return sum(batch.counts.samples for positions in steps for batch in batches.at(positions))

    def stock() -> float:
        return sum(totals.samples_a_pack for _ in webdataset.WebDataset(urls, shardshuffle=False))

    print(f"{'round':>5} {'dbert, samples/s':>17} {'webdataset':>11} {'ratio':>6}")
    rounds = []
    for number in range(1, flags.rounds + 1):
        rounds.append(rates := (per_second(ours), per_second(stock)))
        print(f"{number:5} {rates[0]:17,.0f} {rates[1]:11,.0f} {rates[0] / rates[1]:6.2f}", flush=True)
    rate, ratio = statistics.median(a for a, _ in rounds), statistics.median(a / b for a, b in rounds)
    print(f"median: {rate:,.0f} samples a second, {ratio:.2f} of webdataset's rate")


if __name__ == "__main__":
    with reporting_to_user():
        main()
