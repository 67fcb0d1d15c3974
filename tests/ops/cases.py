"""Lists the inputs on which the kernels must equal the reference implementations, emulated or on a GPU.

dbert/ops/self_check.py makes the comparison, and gives the reason for its tolerances.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from dbert.ops.self_check import compare_dorn_loss, compare_gather_rows
from dbert.packing.batch import Blocks, RowMap, RowSums, as_index
from dbert.packing.indices import offsets_of

DTYPES = [torch.float32, torch.bfloat16, torch.float16]


def normal(*shape, seed, device="cpu", dtype=torch.float32):
    return torch.from_numpy(np.random.default_rng(seed).standard_normal(shape)).to(device, dtype)


def contiguous(tensor):
    return tensor


def misaligned(tensor):
    """Returns a copy that starts one element past a 16-byte boundary."""
    return tensor.new_empty(tensor.numel() + 1)[1:].view(tensor.shape).copy_(tensor)


def strided(tensor):
    """Returns a copy that takes every other element of its storage."""
    return torch.stack([tensor, torch.zeros_like(tensor)], dim=-1)[..., 0]


def row_map(readers_of_each_row, zero_rows=0):
    sources = np.repeat(np.arange(-1, len(readers_of_each_row)), [zero_rows, *readers_of_each_row])
    return RowMap.of(np.random.default_rng(0).permutation(sources), len(readers_of_each_row))


@dataclass(frozen=True)
class GatherCase:
    rows: RowMap | RowSums
    width: int
    layout: Callable = contiguous

    def inputs(self, device, dtype):
        source = normal(len(self.rows.reader_offsets) - 1, self.width, seed=1, device=device, dtype=dtype)
        return self.layout(source), self.rows.to(device)

    def check(self, device, dtype):
        outputs = len(self.rows.sources) if isinstance(self.rows, RowMap) else len(self.rows.term_offsets) - 1
        output_grad = normal(outputs, self.width, seed=2, device=device, dtype=dtype)
        compare_gather_rows(*self.inputs(device, dtype), self.layout(output_grad))


@dataclass(frozen=True)
class DornCase:
    lengths: Sequence[int]
    hidden: int
    layout: Callable = contiguous
    score_shift: int = 0  # about this much is added to every score

    def inputs(self, device, dtype):
        rows, scale = sum(self.lengths), self.hidden**-0.5
        projected, states = normal(2, rows, self.hidden, seed=1)
        if self.score_shift:
            # Small integers give both implementations the same scores; softmax would magnify any rounding.
            projected, states, scale = projected.round(), states.round(), 1.0
            projected[:, 0], states[:, 0] = 1, self.score_shift
        gold_scores = torch.from_numpy(np.random.default_rng(2).random(rows, dtype=np.float32))
        offsets = as_index(offsets_of(np.array(self.lengths, dtype=np.int64)))
        tensors = projected.to(dtype), states.to(dtype), gold_scores, offsets
        return *(self.layout(tensor.to(device, copy=True)) for tensor in tensors), scale

    def check(self, device, dtype):
        compare_dorn_loss(*self.inputs(device, dtype), self.layout(normal(len(self.lengths), seed=3, device=device)))


TURNS = Blocks.per_sequence(np.array([3, 1, 7, 2]))
WINDOWS = row_map([2, 0, 5, 1, 3], zero_rows=2)
# Outputs with no term, one and two, a crowded source row, and padding after the terms.
SUMS = RowSums.of(np.array([0, 0, 3, *range(4, 40)]), np.array([0, 4, 1, *[2] * 36]), shape=(42, 6), terms=45)

CASES = {
    "gather_rows: pad": GatherCase(TURNS.from_rows, width=384),
    "gather_rows: unpad": GatherCase(TURNS.to_rows, width=128),
    "gather_rows: one column": GatherCase(WINDOWS, width=1),
    "gather_rows: odd width": GatherCase(WINDOWS, width=67),
    "gather_rows: width that only fp32 vectors tile": GatherCase(WINDOWS, width=12),
    "gather_rows: widest model": GatherCase(WINDOWS, width=2304),
    "gather_rows: misaligned": GatherCase(WINDOWS, width=16, layout=misaligned),
    "gather_rows: strided": GatherCase(WINDOWS, width=16, layout=strided),
    "gather_rows: crowded rows": GatherCase(row_map([33, 32, 70, 0, 1, 2, 3, 41, 35]), width=264),
    "gather_rows: crowded rows of odd width": GatherCase(row_map([34, 1, 47]), width=35),
    "gather_rows: a thousand readers": GatherCase(row_map([1, 1001]), width=8),
    "gather_rows: no source rows": GatherCase(row_map([], zero_rows=3), width=8),
    "gather_rows: no output rows": GatherCase(row_map([0, 0]), width=8),
    "gather_rows: no rows at all": GatherCase(row_map([]), width=8),
    "gather_rows: padded map": GatherCase(RowMap.of(np.array([-1, 2, 0, 2]), source_rows=4, outputs=7), width=8),
    "sum_rows: usual": GatherCase(SUMS, width=24),
    "sum_rows: odd width": GatherCase(SUMS, width=35),
    "dorn_loss: usual": DornCase([2, 7, 3, 5], hidden=128),
    "dorn_loss: one column": DornCase([3, 2], hidden=1),
    "dorn_loss: odd width beyond a block": DornCase([4, 9], hidden=771),
    "dorn_loss: lengths around a warp": DornCase([31, 32, 33], hidden=5),
    "dorn_loss: longer than a block": DornCase([257, 2], hidden=33),
    "dorn_loss: contexts of one turn and of none": DornCase([1, 0, 3, 0], hidden=16),
    "dorn_loss: scores that overflow exp": DornCase([4, 2], hidden=8, score_shift=1024),
    "dorn_loss: scores that underflow exp": DornCase([4, 2], hidden=8, score_shift=-1024),
    "dorn_loss: misaligned": DornCase([2, 3], hidden=16, layout=misaligned),
    "dorn_loss: strided": DornCase([2, 3], hidden=16, layout=strided),
    "dorn_loss: no contexts": DornCase([], hidden=16),
}
