"""The host's work in a step, beside that of an earlier commit.

    python -m benchmarks.host --against COMMIT [--fp32]

The model has the base depth and a width of 16, any table of n-grams is as small, and a step is one pack, so nearly all
of the time is the host's. The whole trainer runs on the CPU, in bf16 under ZeRO-2. What a GPU would replay as a
graph is timed apart.

A CPU with no bf16 instructions is slow even at that width, which inflates the times; --fp32 does not.
"""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from benchmarks.commits import ROOT, answers_of, tree_of
from benchmarks.racing import median_and_range
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser


@dataclass(frozen=True)
class HostLap:
    ops: int  # of one step, without views
    seconds: float  # a step
    seconds_outside: float  # of the captured part


@contextmanager
def host_laps(tree: Path = ROOT, *arguments: str) -> Iterator[Iterator[HostLap]]:
    """Of the trainer in that tree, which waits between them."""
    with answers_of(tree, "host_worker.py", *arguments) as answers:
        yield (HostLap(**answer) for answer in answers)


def host_seconds(rounds: int = 5) -> float:
    """Of a step whose passes are a graph."""
    with host_laps(ROOT, "--capture") as laps:
        return statistics.median(next(laps).seconds_outside for _ in range(rounds))


def main() -> None:
    parser = Parser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("--against", required=True, metavar="COMMIT")
    parser.add_argument("--fp32", action="store_true")
    parser.add_argument("--rounds", type=int, default=9)
    flags = parser.parse_args()
    require_positive(rounds=flags.rounds)

    with tree_of(flags.against) as tree:
        precision = ["--fp32"] * flags.fp32
        with host_laps(ROOT, "--capture", *precision) as ours, host_laps(tree, *precision) as theirs:
            rounds = [(next(ours), next(theirs)) for _ in range(flags.rounds)]

    def row(name: str, field: str, unit: float) -> list[object]:
        pairs = [[unit * getattr(lap, field) for lap in laps] for laps in rounds]
        medians = map(statistics.median, zip(*pairs, strict=True))
        return [name, *medians, median_and_range([ours / theirs for ours, theirs in pairs], digits=3)]

    rows = [
        row("ops, without views", "ops", 1),
        row("ms", "seconds", 1e3),
        row("ms not captured", "seconds_outside", 1e3),
    ]
    print(tabulate(rows, ["a step", "this tree", flags.against, "ratio"], floatfmt=",.1f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
