"""Times dbert's fused attention and each of torch's back ends, on the blocks and masks of a real micro-batch.

    python -m benchmarks.attention --data URL

The error is the largest of the output's and the three gradients', as a share of their norms, against plain fp32.
All compute plain attention, so the fused kernel gets no credit for the QK-norm and the rotation that it can include.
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
from dbert.model.layout import segment_mask
from dbert.model.packed import GatheredBlocks, PackedMemory
from dbert.ops.attention import can_fuse, fused_attention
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
    """Returns the attention masks that the model builds for this batch, by the name of their keys."""
    turns, replies = GatheredBlocks(batch.turns.shared), GatheredBlocks(batch.replies.shared)
    memory_mask = segment_mask(replies, PackedMemory(batch.memories))
    return {
        "turns": segment_mask(turns, turns),
        "replies": segment_mask(replies, replies).tril(),
        "memory": memory_mask,
        # Other data gives such a width, at which cuDNN is reported to give NaN.
        "memory, 64 mod 128": F.pad(memory_mask, (0, (64 - memory_mask.shape[-1]) % 128)),
    }


def attend(back_end: SDPBackend, mask: Tensor, inputs: list[Tensor], output_grad: Tensor) -> list[Tensor]:
    """Returns the output of torch's attention on `inputs` (queries, keys, values), and then their gradients."""
    with sdpa_kernel(back_end):
        return output_and_grads(partial(F.scaled_dot_product_attention, attn_mask=mask), inputs, output_grad)


def attend_fused(mask: Tensor, inputs: list[Tensor], output_grad: Tensor) -> list[Tensor]:
    """Does what `attend` does with the fused kernel, whose `inputs` are the queries, and the joined keys and values."""
    heads = output_grad.shape[1]
    output, *grads = output_and_grads(
        lambda *x: fused_attention(list(x), mask, heads, False), inputs, _merge_heads(output_grad)
    )
    parts = output, grads[0], *grads[1].chunk(2, dim=-1)
    return [part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in parts]


def _merge_heads(heads: Tensor) -> Tensor:
    """Turns [blocks, heads, rows, head width] into [blocks, rows, hidden]."""
    return heads.transpose(1, 2).flatten(2)


def compare(mask: Tensor, heads: int, dtype: torch.dtype) -> list[list[object]]:
    """Returns each implementation's name, microseconds and error. Both figures are None if it refuses the inputs."""

    def normal(rows: int) -> Tensor:
        return torch.randn(len(mask), rows, heads, _HEAD_WIDTH, device=mask.device, dtype=dtype).transpose(1, 2)

    queries, keys = mask.shape[-2:]
    inputs, output_grad = [normal(queries), normal(keys), normal(keys)], normal(queries)
    exact = attend(SDPBackend.MATH, mask, [tensor.float() for tensor in inputs], output_grad.float())
    rivals = {name: partial(attend, back_end, mask, inputs, output_grad) for name, back_end in _BACK_ENDS.items()}
    if mask.is_cuda and can_fuse(_HEAD_WIDTH, queries, dtype):
        projections = [_merge_heads(inputs[0]), torch.cat([_merge_heads(tensor) for tensor in inputs[1:]], dim=-1)]
        rivals["fused"] = partial(attend_fused, mask, projections, output_grad)
    calls, errors = {}, {}
    for name, call in rivals.items():
        try:
            with warnings.catch_warnings(action="ignore"):
                results = call()
        except RuntimeError:  # it does not take these inputs, or this device
            if name not in _BACK_ENDS:
                raise
            continue
        shares = [(result - wanted).norm() / wanted.norm() for result, wanted in zip(results, exact, strict=True)]
        calls[name], errors[name] = call, torch.stack(shares).max().item()
    times = dict(zip(calls, microseconds([*calls.values()]), strict=True))
    return [[name, times.get(name), errors.get(name)] for name in rivals]


def main() -> None:
    work = Workload.from_flags("attention", __doc__)
    heads = max(1, work.hidden // _HEAD_WIDTH)
    rows = [[name, *row] for name, mask in masks(work.batch).items() for row in compare(mask, heads, work.dtype)]
    print(f"Forward and backward, {work}\n")
    print(tabulate(rows, ["keys", "", "microseconds", "error"], floatfmt=("", "", ",.0f", ".1e"), missingval="refused"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
