"""The null GPU accepts what a GPU accepts, refuses what it refuses, and logs enough for each check to fail."""

import logging
from contextlib import contextmanager

import pytest
import torch
import torch.nn.functional as F

from tests.null_gpu import checks, log
from tests.null_gpu.notes import log_lines, section
from tests.null_gpu.recording import recording


@pytest.fixture
def rows():
    return torch.zeros(64, 768, device="cuda", dtype=torch.bfloat16)


@contextmanager
def logged():
    """Yields a list that afterwards holds the block's events. Their faults do not fail the rehearsal."""
    events = []
    with section(log.PROVOKED):
        before = len(log_lines())
        yield events
        events += log.parse(log_lines()[before:])


def capture(work):
    """Captures `work` as a graph. The outer context restores the current stream, which a failed capture does not."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(torch.cuda.Stream()), torch.cuda.graph(graph, capture_error_mode="thread_local"):
        work()
    return graph


def test_a_graph_holds_its_launches_and_has_no_fault(rows):
    def work():
        return F.dropout(rows @ rows.T, 0.1)

    work()
    with logged() as events:
        capture(work).replay()
    [replay] = [event for event in events if event.call == "replay"]
    product, dropout = log.graphs(events)[replay.handle]
    assert product.flop == 2 * 64 * 64 * 768 and "dropout" in dropout.name
    assert checks.faults_in(events) == []


def test_compiled_kernels_are_recorded_with_the_bytes_that_they_touch(rows):
    compiled = torch.compile(lambda rows: rows[:, :256] * 2)
    compiled(rows)
    with logged() as events, recording():
        compiled(rows)
    [op] = [event.op for event in events if event.op and event.name.startswith("triton.")]
    assert [operand.bytes for operand in (*op.inputs, *op.outputs)] == [64 * 256 * 2] * 2


def test_mixed_devices_and_types_are_refused(rows):
    with pytest.raises(RuntimeError, match="same device"):
        rows + torch.ones(768)
    with pytest.raises(RuntimeError, match="same dtype"):
        rows @ rows.float().T


def test_a_second_wait_in_an_unlogged_step_is_a_fault(rows):
    for waits in (1, 2):
        with logged() as events, section(log.UNLOGGED_STEP):
            for _ in range(waits):
                rows.sum().item()
        assert len(checks.faults_in(events)) == waits - 1


def test_a_retry_for_memory_is_a_fault_although_it_succeeds():
    with logged() as events:
        for gigabytes in (50, 60):  # the first is still cached when the second is asked for
            torch.empty(gigabytes * 10**9, dtype=torch.uint8, device="cuda")
    torch.cuda.empty_cache()
    assert checks.faults_in(events) == ["the card was full, and the allocator had to retry or give up"]
    assert checks.peak_reserved_bytes(events) == pytest.approx(60e9, rel=0.01)


def test_a_fallback_is_a_fault():
    with logged() as events:
        logging.getLogger("dbert.ops").warning("Falling back to %s", "less")
    assert checks.faults_in(events) == ["Falling back to less"]


def test_work_that_escapes_a_capture_is_a_fault(rows):
    def work():
        rows.add_(1)
        with torch.cuda.stream(torch.cuda.default_stream()):
            rows.add_(1)

    with logged() as events:
        capture(work)
    assert checks.faults_in(events) == ["an illegal call: work on a stream that the capture does not hold"]


# Last, since a failed capture leaves torch's generator unusable.
@pytest.mark.parametrize(
    ("work", "fault"),
    [
        (lambda rows: rows.sum().item(), "a wait for a stream"),
        (lambda rows: torch.cuda.synchronize(), "a wait for the device"),
        (lambda rows: torch.cuda.current_stream().wait_stream(torch.cuda.Stream()), "a capture waits for other work"),
    ],
)
def test_a_wait_in_a_capture_is_refused_and_is_a_fault(rows, work, fault):
    with logged() as events, pytest.raises(RuntimeError):
        capture(lambda: work(rows))
    assert checks.faults_in(events)[0].startswith(f"an illegal call: {fault}")
