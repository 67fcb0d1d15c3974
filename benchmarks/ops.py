"""Gives the benchmarks of single ops a real micro-batch to run on, and a timer."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch.utils.benchmark import Timer

from benchmarks.defaults import DEFAULT_MODEL
from dbert.data.mixture import Mixture
from dbert.errors import require_positive
from dbert.flags import Parser
from dbert.packing.batch import Batch
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.cluster.hardware import fastest_dtype

_ROUNDS, _CALLS_A_ROUND = 5, 20


@dataclass(frozen=True)
class Workload:
    batch: Batch  # on the device
    packs: int
    hidden: int
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_flags(cls, module: str, docstring: str | None) -> Self:
        """Parses the command line of the benchmark `module`, and loads the first packs of its --data."""
        parser = Parser(prog=f"python -m benchmarks.{module}", description=docstring)
        parser.add_argument("--data", required=True, metavar="URL", help="From `dbert prepare`.")
        parser.add_argument("--packs", type=int, default=128)
        parser.add_argument("--hidden", type=int, default=768)
        flags = parser.parse_args()
        require_positive(packs=flags.packs, hidden=flags.hidden)
        device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        (batch,) = Batches(Mixture.open([Location(flags.data)]), DEFAULT_MODEL).at(range(flags.packs))
        return cls(batch.to(device), flags.packs, flags.hidden, device, fastest_dtype(device))

    def __str__(self) -> str:
        return f"on {self.device.type} in {self.dtype}, for {self.packs} packs of width {self.hidden}"


def microseconds(calls: list[Callable[[], object]]) -> list[float]:
    """Returns each call's median time. The calls take turns; `Timer` warms each up, and waits for the device."""
    timers = [Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads()) for call in calls]
    rounds = [[timer.timeit(_CALLS_A_ROUND).mean for timer in timers] for _ in range(_ROUNDS)]
    return [1e6 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]
