"""Each op in plain torch: what CPUs run, and what the kernels are compared with. `choice` documents the arguments."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dbert.packing.batch import RowMap, RowSums

_DROPOUT_LEVELS = 1 << 16  # so a rate is met to within 0.00001


def gather_rows(source: Tensor, rows: RowMap) -> Tensor:
    """Each output is the sum of one row or of none, which takes one pass over memory; masking takes two."""
    has_source = rows.sources >= 0
    filled = torch.nonzero_static(has_source, size=len(rows.readers)).squeeze(1)
    terms, offsets = rows.sources[filled].clamp(min=0), F.pad(has_source.cumsum(0), (1, 0))
    return _SumRows.apply(source, terms, offsets, rows.readers, rows.reader_offsets)


def sum_rows(source: Tensor, sums: RowSums) -> Tensor:
    return _SumRows.apply(source, sums.terms, sums.term_offsets, sums.readers, sums.reader_offsets)


class _SumRows(torch.autograd.Function):
    """torch's own backward pass is slower: it fills its result with zeros, and then scatters into it."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, terms: Tensor, offsets: Tensor, *transpose: Tensor) -> Tensor:
        ctx.save_for_backward(*transpose)
        return _sum_rows(source, terms, offsets)

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        return _sum_rows(output_grad, *ctx.saved_tensors), None, None, None, None


def _sum_rows(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """Row r is the sum of table[indices[offsets[r]:offsets[r + 1]]], added in that order, in float32 or wider."""
    # embedding_bag has a slower path for a strided table. Its last bag holds the padding of the indices.
    return F.embedding_bag(indices, table.contiguous(), offsets, mode="sum")[:-1]


def dorn_loss(projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float) -> Tensor:
    lengths = offsets.diff()
    context = torch.repeat_interleave(lengths, output_size=len(states))

    def total(values: Tensor) -> Tensor:
        """[rows, ...] -> [contexts, ...]"""
        return values.new_zeros(len(lengths), *values.shape[1:]).index_add(0, context, values)

    def spread(values: Tensor) -> Tensor:
        """[contexts, ...] -> [rows, ...]"""
        return values.index_select(0, context)  # on CPU threads, the gradient of values[context] adds in no fixed order

    def log_softmax(scores: Tensor) -> Tensor:
        peak = scores.new_zeros(len(lengths)).scatter_reduce(0, context, scores.detach(), "amax", include_self=False)
        shifted = scores - spread(peak)
        return shifted - spread(total(shifted.exp())).log()

    mean_state = total(states.float()) / lengths[:, None]
    scores = scale * (projected.float() * spread(mean_state)).sum(-1)  # Eq. 8
    log_predicted, log_gold = log_softmax(scores), log_softmax(gold_scores.float())  # Eq. 9 and 10
    return total(log_predicted.exp() * (log_predicted - log_gold))  # Eq. 11


def dropout_mask(seed: Tensor, size: int, rate: float) -> Tensor:
    """Returns `size` factors on the CPU, of which a share of `rate` are zero, and whose mean is one."""
    bits = np.random.SFC64(int(seed)).random_raw(-(-size // 4))
    is_kept = bits.view(np.uint16)[:size] >= round(rate * _DROPOUT_LEVELS)
    return torch.from_numpy(is_kept.view(np.uint8)).float().mul_(1 / (1 - rate))
