"""Tests the custom ops and their kernels, on the CPU in the emulator, and on a GPU where there is one."""

import numpy as np
import pytest
import torch

from dbert.ops import choice, cuda, reference
from dbert.ops.library import LaunchError, launch
from dbert.ops.self_check import compare_dorn_loss, output_and_grads
from dbert.packing.batch import RowMap, as_index
from dbert.packing.parcel import Parcel
from dbert.training.zero import graph
from tests.graphs import capture_on_the_cpu, passes_of
from tests.model.toys import SOME_PACKS, batch_of, fixed_batches, toy_module
from tests.ops.cases import CASES, DTYPES, SUMS, WINDOWS, normal, row_map

every_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=str)
DORN = CASES["dorn_loss: usual"]


@pytest.fixture(params=["emulated", "gpu"])
def device(request):
    request.getfixturevalue(request.param)
    return torch.device("cuda" if request.param == "gpu" else "cpu")


@every_dtype
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_kernels_equal_the_reference_implementations(device, case, dtype):
    case.check(device, dtype)


@every_dtype
def test_gathered_rows_are_exact_copies(device, dtype):
    source, rows = CASES["gather_rows: pad"].inputs(device, dtype)
    source[0, :2] = torch.tensor([torch.inf, torch.nan])  # these must not reach the zero rows
    expected = torch.where(rows.sources[:, None] >= 0, source[rows.sources], 0)
    torch.testing.assert_close(cuda.gather_rows(source, rows), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("op", ["forward", "backward"])
def test_rows_are_found_beyond_32_bit_offsets(device, op):
    # An odd width, so offsets count single elements. The CPU commits only the pages that are touched, of 4 GiB.
    width = 2305
    table = torch.empty(2**31 // width + 2, width, dtype=torch.bfloat16, device=device)
    table[-1] = normal(width, seed=0)
    last, one_reader = as_index(np.array([len(table) - 1])).to(device), torch.tensor([0, 1], device=device)
    if op == "forward":
        found = cuda.gather_rows_forward(table, last, last, one_reader)
    else:
        found = cuda.gather_rows_backward(table, last, one_reader)
    assert torch.equal(found, table[-1:])


def test_dorn_takes_the_mixed_types_of_autocast(device):
    projected, states, *rest = DORN.inputs(device, torch.float32)
    compare_dorn_loss(projected.bfloat16(), states, *rest, loss_grads=normal(4, seed=0, device=device))


def test_a_nan_reaches_the_loss_of_its_own_context_only(device):
    projected, *rest = DORN.inputs(device, torch.float32)
    projected[3, 0] = torch.nan
    assert cuda.dorn_loss(projected, *rest).isnan().tolist() == [False, True, False, False]


def test_32_bit_indices_are_widened(device):
    source, rows = normal(5, 8, seed=0, device=device), WINDOWS.to(device)
    narrow = RowMap(rows.sources.int(), rows.readers.int(), rows.reader_offsets.int())
    output_grad = normal(len(rows.sources), 8, seed=1, device=device)
    torch.testing.assert_close(
        output_and_grads(lambda source: cuda.gather_rows(source, narrow), [source], output_grad),
        output_and_grads(lambda source: reference.gather_rows(source, rows), [source], output_grad),
    )


def test_gather_ops_pass_opcheck(device):
    source, rows = normal(5, 8, seed=0, device=device).requires_grad_(), WINDOWS.to(device)
    transpose = rows.readers, rows.reader_offsets
    output_grad = normal(len(rows.sources), 8, seed=1, device=device)
    assert_passes_opcheck(cuda.gather_rows_forward, source, rows.sources, *transpose)
    assert_passes_opcheck(cuda.gather_rows_backward, output_grad, *transpose)
    sums = SUMS.to(device).leaves()
    assert_passes_opcheck(cuda.sum_rows_forward, normal(6, 8, seed=0, device=device).requires_grad_(), *sums)


def test_dorn_ops_pass_opcheck(device):
    projected, states, gold_scores, offsets, scale = DORN.inputs(device, torch.bfloat16)
    losses, means, slopes = cuda.dorn_loss_forward(projected, states, gold_scores, offsets, scale)
    assert_passes_opcheck(cuda.dorn_loss_backward, losses, projected, means, slopes, offsets)
    leaves = projected.requires_grad_(), states.requires_grad_()
    assert_passes_opcheck(cuda.dorn_loss_forward, *leaves, gold_scores, offsets, scale)


def assert_passes_opcheck(op, *arguments):
    assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_both_kernels_are_in_the_graph_and_padding_changes_nothing(device, monkeypatch):
    launched, module = set(), toy_module()
    expected = toy_module()(batch := batch_of(SOME_PACKS[1]), batch.counts)
    if device.type == "cpu":
        capture_on_the_cpu(monkeypatch.setattr)
        monkeypatch.setattr(choice, "KERNEL_DEVICE_TYPE", "cpu")
    passes, (first, second) = passes_of(module, device), map(Parcel.of, fixed_batches(module)[:2])
    plain_capture = graph.capture
    monkeypatch.setattr(graph, "capture", lambda function: launched.clear() or plain_capture(function))
    monkeypatch.setattr(cuda, "launch", lambda name, *a, **k: launched.add(name) or launch(name, *a, **k))
    replay = graph.checked_graph(passes, first, second, device)
    assert launched == {f"{op}_{way}" for op in ("gather_rows", "dorn_loss") for way in ("forward", "backward")}
    assert replay(second).tolist() == pytest.approx([loss.item() for loss in expected.values()], rel=1e-4)


def test_a_refused_launch_raises(device):
    too_wide = torch.zeros(1, 65536 * 32 + 1, device=device)  # more column tiles than a grid can have
    rows = row_map([1]).to(device)
    with pytest.raises(LaunchError, match="gather_rows_backward could not be launched: invalid"):
        cuda.gather_rows_backward(too_wide, rows.readers, rows.reader_offsets)


def test_a_map_for_another_source_is_refused():
    with pytest.raises(ValueError, match=r"gathers from \[5, width\], not \[4, 8\]"):
        cuda.gather_rows(torch.zeros(4, 8), WINDOWS)


@pytest.mark.parametrize("short_input", range(3))
def test_dorn_inputs_of_unequal_length_are_refused(short_input):
    inputs = list(DORN.inputs("cpu", torch.float32))
    inputs[short_input] = inputs[short_input][1:]
    with pytest.raises(ValueError, match="DORN takes"):
        cuda.dorn_loss(*inputs)
