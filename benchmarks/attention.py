"""Each of torch's attention back ends, on the blocks and masks of a real micro-batch: its time, and its error.

    python -m benchmarks.attention --data URL

The error is the largest of the output's and the three gradients', as a share of their norms, against plain fp32.
"""

import warnings
from functools import partial

import torch
import torch.nn.functional as F
from tabulate import tabulate
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.ops import Workload, microseconds
from dbert.errors import reporting_to_user
from dbert.model.layout import Gathered, Summed, visibility
from dbert.ops.self_check import output_and_grads
from dbert.packing.batch import Batch

_HEAD_WIDTH = 64
_BACK_ENDS = {
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "math": SDPBackend.MATH,
}


def masks(batch: Batch) -> dict[str, Tensor]:
    turns, replies = Gathered(batch.turns.shared), Gathered(batch.replies.shared)
    of_memory = visibility(replies, Summed(batch.memories))
    return {
        "turns": visibility(turns, turns),
        "replies": visibility(replies, replies).tril(),
        "memory": of_memory,
        # Other data gives such a width, at which cuDNN is reported to give NaN.
        "memory, 64 mod 128": F.pad(of_memory, (0, (64 - of_memory.shape[-1]) % 128)),
    }


def attend(back_end: SDPBackend, mask: Tensor, inputs: list[Tensor], output_grad: Tensor) -> list[Tensor]:
    with sdpa_kernel(back_end):
        return output_and_grads(partial(F.scaled_dot_product_attention, attn_mask=mask), inputs, output_grad)


def race(mask: Tensor, heads: int, dtype: torch.dtype) -> list[list[object]]:
    def normal(rows: int) -> Tensor:
        return torch.randn(len(mask), rows, heads, _HEAD_WIDTH, device=mask.device, dtype=dtype).transpose(1, 2)

    queries, keys = mask.shape[-2:]
    inputs, output_grad = [normal(queries), normal(keys), normal(keys)], normal(queries)
    exact = attend(SDPBackend.MATH, mask, [tensor.float() for tensor in inputs], output_grad.float())
    calls, errors = {}, {}
    for name, back_end in _BACK_ENDS.items():
        call = partial(attend, back_end, mask, inputs, output_grad)
        try:
            with warnings.catch_warnings(action="ignore"):
                results = call()
        except RuntimeError:  # it does not take these inputs, or this device
            continue
        shares = [(result - wanted).norm() / wanted.norm() for result, wanted in zip(results, exact, strict=True)]
        calls[name], errors[name] = call, torch.stack(shares).max().item()
    times = dict(zip(calls, microseconds([*calls.values()]), strict=True))
    return [[name, times.get(name), errors.get(name)] for name in _BACK_ENDS]


def main() -> None:
    work = Workload.from_flags("attention", __doc__)
    heads = max(1, work.hidden // _HEAD_WIDTH)
    rows = [[name, *row] for name, mask in masks(work.batch).items() for row in race(mask, heads, work.dtype)]
    print(f"Forward and backward, {work}\n")
    print(tabulate(rows, ["keys", "", "microseconds", "error"], floatfmt=("", "", ",.0f", ".1e"), missingval="refused"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
