"""Wraps the fused attention kernels as a torch custom op, which compiled layers use on a GPU."""

from typing import Any

import torch
from torch import Tensor

_MAX_QUERIES = 64  # per block, since they must all fit in one Triton program's registers
_HEAD_SIZES = (32, 64, 128)
_TILE = 32  # rows in a tile of keys, and the minimum in a tile of queries
_MIN_WARPS, _MAX_ELEMENTS_PER_WARP = 4, 1024  # with more query elements per warp, registers spill


def can_fuse(head_size: int, longest_sequence: int, dtype: torch.dtype) -> bool:
    """Returns whether the fused kernel applies. It excludes float32, which tensor cores would round to TF32."""
    return head_size in _HEAD_SIZES and longest_sequence <= _MAX_QUERIES and dtype != torch.float32


def fused_attention(
    projections: list[Tensor],
    visible: Tensor,
    heads: int,
    qk_norm: bool,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
) -> Tensor:
    """Returns the attended values, as [blocks, queries, hidden].

    Args:
        projections: [blocks, width, ...] tensors that hold the queries, keys and values side by side: all three in one,
            or the queries in one and the rest in another. Their gradients then need no concatenation.
        visible: [blocks, 1, queries, keys]. Each query must see some key.
        cosines, sines: The rotary embedding's tables, from a `Rotation`. Only self-attention has them.
    """
    return attend_forward(projections, visible, cosines, sines, heads, qk_norm)[0]


@torch.library.custom_op("dbert::attend_forward", mutates_args=())
def attend_forward(
    projections: list[Tensor], visible: Tensor, cosines: Tensor | None, sines: Tensor | None, heads: int, qk_norm: bool
) -> tuple[Tensor, Tensor]:
    """Returns the attended values, and each query's log-sum-exp of scores for the backward pass."""
    outputs = _allocate_outputs(projections, visible, cosines, sines, heads, qk_norm)
    _launch("attend_forward", projections, [visible, cosines, sines, *outputs], heads, qk_norm, grads=[])
    return outputs


@torch.library.custom_op("dbert::attend_backward", mutates_args=())
def attend_backward(
    projections: list[Tensor],
    visible: Tensor,
    cosines: Tensor | None,
    sines: Tensor | None,
    output: Tensor,
    log_sums: Tensor,
    output_grad: Tensor,
    heads: int,
    qk_norm: bool,
) -> list[Tensor]:
    grads = _allocate_grads(projections)
    others = [visible, cosines, sines, output, log_sums, output_grad]
    _launch("attend_backward", projections, others, heads, qk_norm, grads)
    return grads


def _launch(
    kernel: str, projections: list[Tensor], others: list[Tensor | None], heads: int, qk_norm: bool, grads: list[Tensor]
) -> None:
    from dbert.ops import attention_kernels  # imported late, since only CUDA builds of torch install Triton

    queries, keys, values = _split_qkv([each.contiguous() for each in projections])
    blocks, query_width, hidden = queries.shape
    with torch.cuda.device_of(queries):
        getattr(attention_kernels, kernel)[(blocks * heads,)](
            *(queries, keys, values),
            *(each if each is None else each.contiguous() for each in others),
            *_split_qkv(grads),
            *(query_width, keys.shape[1], queries.stride(1), keys.stride(1)),
            HEADS=heads,
            NORMALISES=qk_norm,
            **_tile_sizes(query_width, hidden // heads),
        )


def _tile_sizes(query_width: int, head_size: int) -> dict[str, int]:
    queries = max(_TILE, 1 << (query_width - 1).bit_length())
    warps = max(_MIN_WARPS, queries * head_size // _MAX_ELEMENTS_PER_WARP)
    return {"HEAD": head_size, "QUERIES": queries, "KEYS": _TILE, "num_warps": warps, "num_stages": 1}


def _hidden_size(projections: list[Tensor]) -> int:
    return sum(each.shape[-1] for each in projections) // 3


def _split_qkv(projections: list[Tensor]) -> list[Tensor]:
    return [part for each in projections for part in each.split(_hidden_size(projections), dim=-1)]


def _allocate_outputs(
    projections: list[Tensor], visible: Tensor, cosines: Tensor | None, sines: Tensor | None, heads: int, _: bool
) -> tuple[Tensor, Tensor]:
    first, (blocks, width, _columns) = projections[0], projections[0].shape
    output = first.new_empty(blocks, width, _hidden_size(projections))
    return output, first.new_empty(blocks, heads, width, dtype=torch.float32)


def _allocate_grads(projections: list[Tensor], *_: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in projections]


def _save_inputs_and_outputs(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    projections, visible, cosines, sines, ctx.heads, ctx.qk_norm = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(*projections, visible, cosines, sines, *output)


def _backward(ctx: Any, output_grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    *projections, visible, cosines, sines, output, log_sums = ctx.saved_tensors
    saved = projections, visible, cosines, sines, output, log_sums
    return attend_backward(*saved, output_grad, ctx.heads, ctx.qk_norm), *[None] * 5


attend_forward.register_fake(_allocate_outputs)
attend_backward.register_fake(_allocate_grads)
attend_forward.register_autograd(_backward, setup_context=_save_inputs_and_outputs)
