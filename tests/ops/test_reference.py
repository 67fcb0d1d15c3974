from itertools import pairwise

import pytest
import torch

from dbert.ops import dorn_loss, gather_rows, sum_rows
from dbert.ops.self_check import SUMMATION_TOLERANCE, output_and_grads
from tests.ops.cases import CASES, DTYPES, SUMS, DornCase, GatherCase, normal, row_map

GATHER_CASES = {name: case for name, case in CASES.items() if name.startswith("gather_rows")}


def pairwise_dorn_loss(projected, states, gold_scores, offsets, scale):
    """Computes Eq. 8-11 as printed, one context at a time."""
    losses = []
    for begin, end in pairwise(offsets.tolist()):
        turns = range(begin, end)
        scores = torch.stack([sum(projected[i] @ states[j] for j in turns) / len(turns) for i in turns])  # Eq. 8
        predicted = (scale * scores).softmax(0)  # Eq. 9
        gold = gold_scores[begin:end].double().softmax(0)  # Eq. 10
        losses.append((predicted * (predicted / gold).log()).sum())  # Eq. 11
    return torch.stack(losses)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize(
    "case",
    [DornCase([2, 7, 1, 12], hidden=37), DornCase([4, 2], hidden=8, score_shift=16)],
    ids=["usual", "unscaled"],
)
def test_dorn_equals_the_pairwise_sum(case, dtype):
    projected, states, *rest = case.inputs("cpu", dtype)
    loss_grads = normal(len(case.lengths), seed=0)
    actual = output_and_grads(lambda *pair: dorn_loss(*pair, *rest), [projected, states], loss_grads)
    exact = output_and_grads(
        lambda *pair: pairwise_dorn_loss(*pair, *rest), [projected.double(), states.double()], loss_grads.double()
    )
    assert [result.dtype for result in actual] == [torch.float32, dtype, dtype]
    for result, expected in zip(actual, exact, strict=True):
        # Against float64, the errors are those of float32 sums, and then of one rounding to the result's type.
        summation_error = SUMMATION_TOLERANCE * expected.abs().max().item()
        torch.testing.assert_close(result.double(), expected, rtol=torch.finfo(result.dtype).eps, atol=summation_error)


def test_dorn_without_contexts_still_gives_gradients():
    projected, states, *rest = CASES["dorn_loss: no contexts"].inputs("cpu", torch.float32)
    dorn_loss(projected.requires_grad_(), states.requires_grad_(), *rest).sum().backward()
    assert projected.grad.shape == states.grad.shape == (0, 16)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("case", GATHER_CASES.values(), ids=GATHER_CASES)
def test_gather_equals_a_product_with_its_selection_matrix(case, dtype):
    source, rows = case.inputs("cpu", dtype)
    selection = (rows.sources[:, None] == torch.arange(len(source))).double()
    # Integers add exactly in float32, but not in 16 bits. So the only error allowed is the result's one rounding.
    output_grad = case.layout((50 * normal(len(rows.sources), case.width, seed=0)).round().to(dtype))
    output, source_grad = output_and_grads(lambda source: gather_rows(source, rows), [source], output_grad)
    assert torch.equal(output, (selection @ source.double()).to(dtype))
    exact_grad = selection.T @ output_grad.double()
    torch.testing.assert_close(source_grad.double(), exact_grad, rtol=torch.finfo(dtype).eps / 2, atol=0)


def test_sums_equal_a_product_with_their_matrix():
    matrix, source, output_grad = torch.zeros(42, 6), normal(6, 5, seed=0), normal(42, 5, seed=1)
    matrix[0, [0, 4]] = matrix[3, 1] = matrix[4:40, 2] = 1
    actual = output_and_grads(lambda source: sum_rows(source, SUMS), [source], output_grad)
    torch.testing.assert_close(actual, [matrix @ source, matrix.T @ output_grad])


def test_gradients_do_not_depend_on_the_number_of_threads():
    # Large enough that torch shares the work out.
    source, rows = GatherCase(row_map([5000, *range(200)]), width=64).inputs("cpu", torch.float32)
    projected, states, *rest = DornCase([255] * 256, hidden=4).inputs("cpu", torch.float32)

    def results_with(threads):
        torch.set_num_threads(threads)
        return [
            *output_and_grads(lambda x: gather_rows(x, rows), [source], normal(len(rows.sources), 64, seed=0)),
            *output_and_grads(lambda *pair: dorn_loss(*pair, *rest), [projected, states], normal(256, seed=0)),
        ]

    usual_threads = torch.get_num_threads()
    try:
        torch.testing.assert_close(results_with(threads=2), results_with(threads=1), rtol=0, atol=0)
    finally:
        torch.set_num_threads(usual_threads)
