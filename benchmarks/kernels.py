"""Times each CUDA kernel beside eager and compiled torch, on the rows of a real micro-batch.

    python -m benchmarks.kernels --data URL

With no GPU, it times only the two torch implementations.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from tabulate import tabulate
from torch import Tensor

from benchmarks.ops import Workload, microseconds
from dbert.errors import reporting_to_user
from dbert.ops import cuda, reference
from dbert.ops.self_check import output_and_grads
from dbert.packing.batch import Batch, RowMap


@dataclass(frozen=True)
class OpCase:
    """Holds three implementations of one op, and the shapes of its inputs."""

    shapes: list[tuple[int, int]]  # of the inputs that take a gradient
    eager: Callable[..., Tensor]
    to_compile: Callable[..., Tensor]
    kernel: Callable[..., Tensor]


def gather_by_indexing(source: Tensor, rows: RowMap) -> Tensor:
    """Gathers rows in the way that a compiler fuses best. Its gradient uses atomics."""
    return torch.where(rows.sources[:, None] >= 0, source[rows.sources], 0)


def cases(batch: Batch, hidden: int) -> dict[str, OpCase]:
    def gather(rows: RowMap, width: int) -> OpCase:
        ops = (partial(op, rows=rows) for op in (reference.gather_rows, gather_by_indexing, cuda.gather_rows))
        return OpCase([(len(rows.reader_offsets) - 1, width)], *ops)

    sums = batch.memories.sums
    torch_sum, cuda_sum = (partial(module.sum_rows, sums=sums) for module in (reference, cuda))
    assert batch.shuffled
    gold, offsets = batch.shuffled.gold_scores, batch.shuffled.offsets
    eager, kernel = (
        partial(module.dorn_loss, gold_scores=gold, offsets=offsets, scale=hidden**-0.5) for module in (reference, cuda)
    )
    return {
        "gather_rows: tokens to blocks": gather(batch.turns.shared.from_rows, hidden),
        "gather_rows: turns to contexts": gather(batch.windows, hidden),
        "sum_rows: the memory's keys": OpCase([(len(sums.reader_offsets) - 1, hidden)], torch_sum, torch_sum, cuda_sum),
        "dorn_loss": OpCase([(len(gold), hidden)] * 2, eager, eager, kernel),
    }


def main() -> None:
    work, rows = Workload.from_flags("kernels", __doc__), []
    device, dtype = work.device, work.dtype
    for name, case in cases(work.batch, work.hidden).items():
        ops = [case.eager, torch.compile(case.to_compile, dynamic=False)] + [case.kernel] * (device.type == "cuda")
        inputs = [torch.randn(shape, device=device, dtype=dtype, requires_grad=True) for shape in case.shapes]
        output_grad = torch.randn_like(case.eager(*inputs))
        both = [partial(output_and_grads, op, inputs, output_grad) for op in ops]
        rows.append([name, "forward", *microseconds([partial(op, *inputs) for op in ops])])
        rows.append([name, "forward and backward", *microseconds([*both])])
    print(f"Microseconds a call, {work}\n")
    print(tabulate(rows, ["", "", "eager", "compiled", "kernel"][: len(rows[0])], floatfmt=",.0f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
