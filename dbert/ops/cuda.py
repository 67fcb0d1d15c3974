"""Wraps the CUDA kernels as torch custom ops, behind the same signatures as the reference implementations.

Shapes and types are checked here. The values of indices are trusted, since reading them would wait for the device.
"""

from typing import Any

import torch
from torch import Tensor

from dbert.ops.library import launch
from dbert.packing.batch import RowMap, RowSums


def gather_rows(source: Tensor, rows: RowMap) -> Tensor:
    _check_source(source, rows)
    return gather_rows_forward(source, rows.sources, rows.readers, rows.reader_offsets)


def sum_rows(source: Tensor, sums: RowSums) -> Tensor:
    _check_source(source, sums)
    return sum_rows_forward(source, sums.terms, sums.term_offsets, sums.readers, sums.reader_offsets)


def dorn_loss(projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float) -> Tensor:
    if states.dim() != 2 or projected.shape != states.shape or gold_scores.shape != states.shape[:1]:
        shapes = [list(tensor.shape) for tensor in (projected, states, gold_scores)]
        raise ValueError(f"DORN takes [rows, hidden], [rows, hidden] and [rows], not {shapes}")
    dtype = torch.promote_types(projected.dtype, states.dtype)  # they differ under autocast
    losses, _, _ = dorn_loss_forward(projected.to(dtype), states.to(dtype), gold_scores.float(), offsets, scale)
    return losses


def _check_source(source: Tensor, rows: RowMap | RowSums) -> None:
    if source.dim() != 2 or len(source) != len(rows.reader_offsets) - 1:
        raise ValueError(f"this map gathers from [{len(rows.reader_offsets) - 1}, width], not {list(source.shape)}")


def _as_index(indices: Tensor) -> Tensor:
    return indices.long().contiguous()


# Gathering and summing rows


@torch.library.custom_op("dbert::gather_rows_forward", mutates_args=())
def gather_rows_forward(source: Tensor, sources: Tensor, readers: Tensor, reader_offsets: Tensor) -> Tensor:
    output = _allocate_gathered(source, sources, readers, reader_offsets)
    launch("gather_rows_forward", source.contiguous(), _as_index(sources), output, *output.shape, dtype=source.dtype)
    return output


@torch.library.custom_op("dbert::gather_rows_backward", mutates_args=())
def gather_rows_backward(output_grad: Tensor, readers: Tensor, reader_offsets: Tensor) -> Tensor:
    source_grad = _allocate_sums(output_grad, readers, reader_offsets)
    inputs = output_grad.contiguous(), _as_index(readers), _as_index(reader_offsets)
    launch("gather_rows_backward", *inputs, source_grad, *source_grad.shape, dtype=output_grad.dtype)
    return source_grad


@torch.library.custom_op("dbert::sum_rows_forward", mutates_args=())
def sum_rows_forward(source: Tensor, terms: Tensor, offsets: Tensor, readers: Tensor, reader_offsets: Tensor) -> Tensor:
    """Sums source rows with the gather's backward kernel, which does the same work."""
    return gather_rows_backward(source, terms, offsets)


def _allocate_gathered(source: Tensor, sources: Tensor, *_: Tensor) -> Tensor:
    return source.new_empty(sources.shape[0], source.shape[1])


def _allocate_sums(table: Tensor, indices: Tensor, offsets: Tensor, *_: Tensor) -> Tensor:
    return table.new_empty(offsets.shape[0] - 1, table.shape[1])


def _save_transpose(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    *_, readers, reader_offsets = inputs
    ctx.save_for_backward(readers, reader_offsets)


def _gather_backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
    return gather_rows_backward(output_grad, *ctx.saved_tensors), *[None] * (len(ctx.needs_input_grad) - 1)


gather_rows_forward.register_fake(_allocate_gathered)
gather_rows_backward.register_fake(_allocate_sums)
sum_rows_forward.register_fake(_allocate_sums)
gather_rows_forward.register_autograd(_gather_backward, setup_context=_save_transpose)
sum_rows_forward.register_autograd(_gather_backward, setup_context=_save_transpose)


# DORN


@torch.library.custom_op("dbert::dorn_loss_forward", mutates_args=())
def dorn_loss_forward(
    projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each context's loss and, for the backward pass, its mean state and the loss's slope by each score."""
    losses, means, slopes = _allocate_dorn_outputs(projected, states, gold_scores, offsets, scale)
    inputs = projected.contiguous(), states.contiguous(), gold_scores.contiguous(), _as_index(offsets)
    launch("dorn_loss_forward", *inputs, losses, means, slopes, *means.shape, float(scale), dtype=states.dtype)
    return losses, means, slopes


@torch.library.custom_op("dbert::dorn_loss_backward", mutates_args=())
def dorn_loss_backward(
    loss_grads: Tensor, projected: Tensor, means: Tensor, slopes: Tensor, offsets: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of `projected` and `states`."""
    grads = _allocate_dorn_grads(loss_grads, projected)
    inputs = loss_grads.contiguous(), projected.contiguous(), means, slopes, _as_index(offsets)
    launch("dorn_loss_backward", *inputs, *grads, *means.shape, dtype=projected.dtype)
    return grads


def _allocate_dorn_outputs(
    projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float
) -> tuple[Tensor, Tensor, Tensor]:
    contexts, (rows, hidden) = offsets.shape[0] - 1, states.shape
    empty_float32 = gold_scores.new_empty
    return empty_float32(contexts), empty_float32(contexts, hidden), empty_float32(rows)


def _allocate_dorn_grads(loss_grads: Tensor, projected: Tensor, *_: Tensor) -> tuple[Tensor, Tensor]:
    return projected.new_empty(projected.shape), projected.new_empty(projected.shape)


def _save_means_and_slopes(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    projected, _, _, offsets, _ = inputs
    _, means, slopes = output
    ctx.mark_non_differentiable(means, slopes)
    ctx.save_for_backward(projected, means, slopes, offsets)


def _dorn_backward(ctx: Any, loss_grads: Tensor, *_: Tensor) -> tuple[Tensor, Tensor, None, None, None]:
    projected_grad, states_grad = dorn_loss_backward(loss_grads, *ctx.saved_tensors)
    return projected_grad, states_grad, None, None, None


dorn_loss_forward.register_fake(_allocate_dorn_outputs)
dorn_loss_backward.register_fake(_allocate_dorn_grads)
dorn_loss_forward.register_autograd(_dorn_backward, setup_context=_save_means_and_slopes)
