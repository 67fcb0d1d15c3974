"""Chooses between the kernels and the reference implementations, once for each device and type."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from dbert.ops import cuda, reference
from dbert.ops.library import DTYPE_CODES, architecture_of
from dbert.ops.self_check import check_kernels
from dbert.packing.batch import RowMap, RowSums

logger = logging.getLogger(__name__)

KERNEL_DEVICE_TYPE = "cuda"

# As a custom op it is not traced, so compiled layers call NumPy as eager ones do, and draw the same masks.
dropout_mask = torch.library.custom_op("dbert::dropout_mask", reference.dropout_mask, mutates_args=())
dropout_mask.register_fake(lambda seed, size, rate: seed.new_empty(size, dtype=torch.float32))


def gather_rows(source: Tensor, rows: RowMap) -> Tensor:
    """Returns [outputs, width], each row a copy of the source row that `rows` names, or zeros where it names -1."""
    if _use_kernels(source.device, source.dtype):
        return cuda.gather_rows(source, rows)
    return reference.gather_rows(source, rows)


def sum_rows(source: Tensor, sums: RowSums) -> Tensor:
    """Returns [outputs, width], each row the sum of the source rows that `sums` lists for it, added in float32."""
    if _use_kernels(source.device, source.dtype):
        return cuda.sum_rows(source, sums)
    return reference.sum_rows(source, sums)


def dorn_loss(projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float) -> Tensor:
    """Returns each context's ordering loss (the KL divergence of Eq. 8-11) in float32. Contexts lie end to end.

    `projected` is W h and `states` is h, both [rows, hidden]. `gold_scores` is y, [rows], and takes no gradient.
    `offsets`, [contexts + 1], rises from 0 to rows. `scale` multiplies the scores of Eq. 8.
    """
    if _use_kernels(states.device, torch.promote_types(projected.dtype, states.dtype)):
        return cuda.dorn_loss(projected, states, gold_scores, offsets, scale)
    return reference.dorn_loss(projected, states, gold_scores, offsets, scale)


def choose_kernels(device: torch.device, dtype: torch.dtype) -> str:
    """Builds and checks the kernels now rather than at first use, and returns a description of what will run."""
    if device.type != KERNEL_DEVICE_TYPE:
        return "reference implementations"
    device = torch.empty(0, device=device).device  # "cuda" -> "cuda:0", as tensors will name it
    if _use_kernels(device, dtype):
        return f"CUDA kernels ({architecture_of(device)})"
    return "reference implementations (the CUDA kernels are unusable: see the warning)"


@torch.compiler.assume_constant_result  # torch.compile must run the check, not trace it
def _use_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == KERNEL_DEVICE_TYPE and _kernels_work(device, dtype)


@cache
def _kernels_work(device: torch.device, dtype: torch.dtype) -> bool:
    try:
        if dtype not in DTYPE_CODES:
            raise TypeError("they take float32, bfloat16 and float16 only")
        with _default_autograd_state(device):
            check_kernels(device, dtype)
    except Exception as cause:  # whatever went wrong, the reference implementations can still train
        message = "Falling back to the reference implementations: the CUDA kernels are unusable for %s on %s. %s: %s"
        logger.warning(message, dtype, device, type(cause).__name__, cause)
        return False
    return True


@contextmanager
def _default_autograd_state(device: torch.device) -> Iterator[None]:
    """Suspends no_grad, inference mode, autocast and activation checkpointing, which may surround an op's first use."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved),
    ):
        yield
