"""Implements each op in plain torch, for CPUs and for checking the kernels. choice.py documents the arguments."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.packing.batch import RowMap, RowSums

_DROPOUT_LEVELS = 1 << 16  # so a rate is met to within 0.00001


def gather_rows(source: Tensor, rows: RowMap) -> Tensor:
    """Gathers rows as sums of one row or of none, which takes one pass over memory where masking takes two."""
    has_source = rows.sources >= 0
    filled = torch.nonzero_static(has_source, size=len(rows.readers)).squeeze(1)
    terms, offsets = rows.sources[filled].clamp(min=0), F.pad(has_source.cumsum(0), (1, 0))
    return _SumRows.apply(source, terms, offsets, rows.readers, rows.reader_offsets)


def sum_rows(source: Tensor, sums: RowSums) -> Tensor:
    return _SumRows.apply(source, sums.terms, sums.term_offsets, sums.readers, sums.reader_offsets)


class _SumRows(torch.autograd.Function):
    """Sums rows in both passes. torch's own backward is slower, since it zeroes its result and then scatters."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, terms: Tensor, offsets: Tensor, *transpose: Tensor) -> Tensor:
        ctx.save_for_backward(*transpose)
        return _sum_rows(source, terms, offsets)

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        return _sum_rows(output_grad, *ctx.saved_tensors), None, None, None, None


def _sum_rows(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """Returns rows whose r-th is the sum of table[indices[offsets[r]:offsets[r + 1]]], in order, in fp32 or wider."""
    # embedding_bag has a slower path for a strided table. Its last bag holds the padding of the indices.
    return F.embedding_bag(indices, table.contiguous(), offsets, mode="sum")[:-1]


def dorn_loss(projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float) -> Tensor:
    lengths = offsets.diff()
    context = torch.repeat_interleave(lengths, output_size=len(states))

    def sum_by_context(values: Tensor) -> Tensor:
        return values.new_zeros(len(lengths), *values.shape[1:]).index_add(0, context, values)

    def expand_to_rows(values: Tensor) -> Tensor:
        return values.index_select(0, context)  # the gradient of values[context] is not deterministic on CPU threads

    def log_softmax(scores: Tensor) -> Tensor:
        peak = scores.new_zeros(len(lengths)).scatter_reduce(0, context, scores.detach(), "amax", include_self=False)
        shifted = scores - expand_to_rows(peak)
        return shifted - expand_to_rows(sum_by_context(shifted.exp())).log()

    mean_state = sum_by_context(states.float()) / lengths[:, None]
    scores = scale * (projected.float() * expand_to_rows(mean_state)).sum(-1)  # Eq. 8
    log_predicted, log_gold = log_softmax(scores), log_softmax(gold_scores.float())  # Eq. 9 and 10
    return sum_by_context(log_predicted.exp() * (log_predicted - log_gold))  # Eq. 11


def dropout_mask(seed: Tensor, size: int, rate: float) -> Tensor:
    """Returns `size` dropout factors on the CPU: zero with probability `rate`, and otherwise 1 / (1 - rate)."""
    bits = np.random.SFC64(int(seed)).random_raw(-(-size // 4))
    is_kept = bits.view(np.uint16)[:size] >= round(rate * _DROPOUT_LEVELS)
    return torch.from_numpy(is_kept.view(np.uint8)).float().mul_(1 / (1 - rate))
