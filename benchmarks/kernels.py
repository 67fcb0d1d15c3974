"""Each CUDA kernel beside eager and compiled torch, on the rows of a real micro-batch.

    python -m benchmarks.kernels --data URL

With no GPU, it times the two torch forms alone.
"""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from tabulate import tabulate
from torch import Tensor
from torch.utils.benchmark import Timer

from benchmarks.work import DEFAULT_MODEL
from dbert.arguments import Parser
from dbert.batch import Batch, RowMap
from dbert.data.split import Split
from dbert.errors import reporting_to_user, require_positive
from dbert.ops import cuda_forms, torch_forms
from dbert.ops.agreement import output_and_grads
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.hardware import fastest_dtype

_ROUNDS, _CALLS_A_ROUND = 5, 20


@dataclass(frozen=True)
class Case:
    shapes: list[tuple[int, int]]  # of the inputs that take a gradient
    eager: Callable[..., Tensor]
    to_compile: Callable[..., Tensor]
    kernel: Callable[..., Tensor]


def indexed(source: Tensor, rows: RowMap) -> Tensor:
    """The gather as a compiler fuses it best. Its gradient uses atomics."""
    return torch.where(rows.sources[:, None] >= 0, source[rows.sources], 0)


def cases(batch: Batch, hidden: int) -> dict[str, Case]:
    def gather(rows: RowMap, width: int) -> Case:
        forms = (partial(form, rows=rows) for form in (torch_forms.gather_rows, indexed, cuda_forms.gather_rows))
        return Case([(len(rows.reader_offsets) - 1, width)], *forms)

    sums = batch.memories.sums
    plain_sum, kernel_sum = (partial(forms.sum_rows, sums=sums) for forms in (torch_forms, cuda_forms))
    assert batch.shuffled
    gold, offsets = batch.shuffled.gold_scores, batch.shuffled.offsets
    eager, kernel = (
        partial(forms.dorn_loss, gold_scores=gold, offsets=offsets, scale=hidden**-0.5)
        for forms in (torch_forms, cuda_forms)
    )
    return {
        "gather_rows: tokens to blocks": gather(batch.turns.shared.from_rows, hidden),
        "gather_rows: turns to contexts": gather(batch.windows, hidden),
        "sum_rows: the memory's keys": Case([(len(sums.reader_offsets) - 1, hidden)], plain_sum, plain_sum, kernel_sum),
        "dorn_loss": Case([(len(gold), hidden)] * 2, eager, eager, kernel),
    }


def microseconds(calls: list[Callable[[], object]]) -> list[float]:
    """The calls take turns. `Timer` warms each up, and waits for the device."""
    timers = [Timer("call()", globals={"call": call}, num_threads=torch.get_num_threads()) for call in calls]
    rounds = [[timer.timeit(_CALLS_A_ROUND).mean for timer in timers] for _ in range(_ROUNDS)]
    return [1e6 * statistics.median(seconds) for seconds in zip(*rounds, strict=True)]


def main() -> None:
    parser = Parser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--data", required=True, metavar="URL", help="From `dbert prepare`.")
    parser.add_argument("--packs", type=int, default=128)
    parser.add_argument("--hidden", type=int, default=768)
    flags = parser.parse_args()
    require_positive(packs=flags.packs, hidden=flags.hidden)

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    batches = Batches(Split.open(Location(flags.data), "train"), DEFAULT_MODEL)
    (batch,), dtype, rows = batches.at(range(flags.packs)), fastest_dtype(device), []
    for name, case in cases(batch.to(device), flags.hidden).items():
        forms = [case.eager, torch.compile(case.to_compile, dynamic=False)] + [case.kernel] * (device.type == "cuda")
        inputs = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in case.shapes]
        output_grad = torch.randn_like(case.eager(*inputs))
        both = [partial(output_and_grads, form, inputs, output_grad) for form in forms]
        rows.append([name, "forward", *microseconds([partial(form, *inputs) for form in forms])])
        rows.append([name, "forward and backward", *microseconds([*both])])
    print(f"Microseconds a call, on {device.type} in {dtype}, for {flags.packs} packs of width {flags.hidden}\n")
    print(tabulate(rows, ["", "", "eager", "compiled", "kernel"][: len(rows[0])], floatfmt=",.0f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
