"""Compares the kernels with the reference implementations, forward and backward."""

from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np
import torch
from torch import Tensor

from dbert.ops import cuda, reference
from dbert.packing.batch import RowMap, RowSums, as_index
from dbert.packing.indices import offsets_of

# Both implementations add in float32, in different orders. A sum's error grows with its terms rather than its result,
# so the tolerance is relative to the tensor's largest value, as a proxy for the terms. It allows about 100 roundings.
SUMMATION_TOLERANCE = 1e-5


class SelfCheckFailed(RuntimeError):
    """A kernel's result differs from the reference implementation's."""


def check_kernels(device: torch.device, dtype: torch.dtype) -> None:
    """Runs every path of every kernel on small inputs, and raises `SelfCheckFailed` if one is wrong."""
    random = np.random.default_rng(0)  # leaves the global generators alone

    def normal(*shape: int) -> Tensor:
        return torch.from_numpy(random.standard_normal(shape)).to(device, dtype)

    # Zero rows, rows with a few readers, and a last row with enough of them to be summed by a whole block.
    sources = np.concatenate([random.integers(-1, 10, 40), np.full(50, 10)])
    rows = RowMap.of(random.permutation(sources), source_rows=11).to(device)
    for width in (37, 264):  # scalar and 16-byte accesses
        compare_gather_rows(normal(11, width), rows, output_grad=normal(len(sources), width))
    sums = RowSums.of(random.integers(0, 9, 20), random.integers(0, 11, 20), shape=(9, 11), terms=24).to(device)
    compare_gather_rows(normal(11, 8), sums, output_grad=normal(9, 8))

    offsets, hidden = as_index(offsets_of(np.array([2, 7, 1, 35]))).to(device), 260
    projected, states, gold_scores = normal(45, hidden), normal(45, hidden), normal(45).float()
    compare_dorn_loss(projected, states, gold_scores, offsets, hidden**-0.5, loss_grads=normal(4).float())


def compare_gather_rows(source: Tensor, rows: RowMap | RowSums, output_grad: Tensor) -> None:
    op = "gather_rows" if isinstance(rows, RowMap) else "sum_rows"

    def results_of(ops: ModuleType) -> list[Tensor]:
        return output_and_grads(lambda source: getattr(ops, op)(source, rows), [source], output_grad)

    outputs, grads = zip(results_of(cuda), results_of(reference), strict=True)
    _check_close(op, *outputs)
    _check_close(f"{op}' gradient", *grads)


def compare_dorn_loss(
    projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float, loss_grads: Tensor
) -> None:
    def results_of(loss: Callable[..., Tensor]) -> list[Tensor]:
        return output_and_grads(lambda *pair: loss(*pair, gold_scores, offsets, scale), [projected, states], loss_grads)

    actual, expected = results_of(cuda.dorn_loss), results_of(reference.dorn_loss)
    losses, projected_grads, states_grads = zip(actual, expected, strict=True)
    _check_close("dorn_loss", *losses, term_size=1.0)  # even a tiny divergence is a difference of logarithms
    _check_close("dorn_loss's gradient of projected", *projected_grads)
    _check_close("dorn_loss's gradient of states", *states_grads)


def output_and_grads(function: Callable[..., Tensor], inputs: Sequence[Tensor], output_grad: Tensor) -> list[Tensor]:
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    return [output.detach(), *torch.autograd.grad(output, leaves, output_grad)]


def _check_close(name: str, actual: Tensor, expected: Tensor, *, term_size: float = 0.0) -> None:
    if expected.numel():
        term_size = max(term_size, expected.abs().max().item())
    # Two close sums may also round to neighbouring values of the result's type, which may be subnormal.
    limits = torch.finfo(expected.dtype)
    atol = SUMMATION_TOLERANCE * term_size + limits.smallest_normal * limits.eps
    try:
        torch.testing.assert_close(actual, expected, rtol=limits.eps, atol=atol)
    except AssertionError as error:
        raise SelfCheckFailed(f"{name} differs from the reference's. {' '.join(str(error).split())}") from None
