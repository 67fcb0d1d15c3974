"""How long a save holds training up, as a share of the time that a blocking save takes.

    python -m benchmarks.saving [--data URL] [--out URL]

Each round times a blocking save, then a stretch of steps with a save behind it, then the same stretch with none.
"Waited" is the time until training goes on. "Lost" is the difference between the stretches, so it also holds whatever
the upload takes from the steps, and the machine's drift.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import fsspec
from fsspec.implementations.memory import MemoryFileSystem

from benchmarks.trainer import Trainer, plan_benchmark
from dbert.checkpoint.format import Progress
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.training.cluster.ranks import joined_ranks
from dbert.training.cluster.signals import StopRequest
from dbert.training.saving import Saver

_STRETCH = 1.3  # in blocking saves; the upload must have time to end


class SlowStore(MemoryFileSystem):
    protocol = "slow"
    seconds_a_request, bytes_a_second = 0.1, 50e6

    @classmethod
    def _strip_protocol(cls, path: str) -> str:
        return super()._strip_protocol(path.removeprefix("slow://"))

    def pipe_file(self, path: str, value: bytes, **options: Any) -> None:
        time.sleep(self.seconds_a_request + len(value) / self.bytes_a_second)
        super().pipe_file(path, value, **options)


@dataclass(frozen=True)
class Round:
    """In seconds."""

    blocking: float
    waited: float
    lost: float


def seconds_of(action: Callable[[], object]) -> float:
    started_at = time.perf_counter()
    action()
    return time.perf_counter() - started_at


def measure_round(steps: Iterator[Progress], saver: Saver) -> Round:
    def seconds_to_begin() -> float:
        progress = next(steps)
        return seconds_of(lambda: saver.begin(progress, None))

    def seconds_of_steps(count: int) -> float:
        return seconds_of(lambda: [next(steps) for _ in range(count)])

    blocking = seconds_to_begin() + seconds_of(saver.finish)
    count = math.ceil(_STRETCH * blocking / (seconds_of_steps(3) / 3))
    waited = seconds_to_begin()
    with_a_save = waited + seconds_of_steps(count) + seconds_of(saver.finish)
    return Round(blocking, waited, with_a_save - seconds_of_steps(count))


def report(rounds: list[Round]) -> None:
    print(f"{'blocking, s':>12} {'waited, s':>10} {'lost, s':>8}")
    for one in rounds:
        print(f"{one.blocking:12.2f} {one.waited:10.2f} {one.lost:8.2f}")
    waited = statistics.median(one.waited / one.blocking for one in rounds)
    lost = statistics.median(one.lost / one.blocking for one in rounds)
    print(f"median share of a blocking save: {waited:.1%} waited, {lost:.1%} lost")


def main() -> None:
    parser = Parser(prog="python -m benchmarks.saving", description=__doc__)
    parser.add_argument("--data", metavar="URL", help="From `dbert prepare`. By default, the demo's.")
    parser.add_argument("--out", default="slow://run", metavar="URL", help="By default, memory slowed to 50 MB/s.")
    parser.add_argument("--size", default="small")
    parser.add_argument("--ds_config", default="fp32", help="On a CPU, bf16 steps vary too much to compare.")
    parser.add_argument("--rounds", type=int, default=7)
    flags = parser.parse_args()
    require_positive(rounds=flags.rounds)

    fsspec.register_implementation(SlowStore.protocol, SlowStore)
    with joined_ranks() as ranks:
        settings = {"out": flags.out, "model.size": flags.size, "ds_config": flags.ds_config, "data": flags.data}
        arguments = [f"--{name}={value}" for name, value in settings.items() if value]
        loop = Trainer.start(plan_benchmark([*arguments, "--log_every=1000000"], ranks), ranks).loop
        with closing(loop.steps(StopRequest())) as steps:
            measure_round(steps, loop.saver)  # the first steps are slow
            report([measure_round(steps, loop.saver) for _ in range(flags.rounds)])


if __name__ == "__main__":
    with reporting_to_user():
        main()
