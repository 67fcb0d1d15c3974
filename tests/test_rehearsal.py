"""Tests the rehearsal's checks and cost model on handwritten logs. null_gpu/scenarios/mock.py tests the mock."""

import json

import pytest

from tests.null_gpu import checks, log
from tests.null_gpu.costs import cost_of
from tests.null_gpu.estimate import LaunchMismatch, estimate_step
from tests.null_gpu.log import PASSES, PROVOKED, RECORDED_STEP, UNLOGGED_STEP, Event, Op, Operand

MS, LAUNCH = 1e-3, 2e-6
SYNC = {"call": "sync", "name": "stream"}
PRODUCT = {"call": "product", "flop": 62 * 10**12}  # 100 ms
TRANSFER = {"call": "network", "name": "reduce-scatter", "bytes": 10**9, "stream": 1}  # 20 ms
REPLAY = {"call": "replay", "handle": 1}


def parsed(*lines):
    return log.parse(map(json.dumps, lines))


def section(name, *lines, **at_its_end):
    return [{"call": "begin", "name": name}, *lines, {"call": "end", "name": name, **at_its_end}]


def op(name, *lines, **operands):
    return section(name, *lines, op={"name": name, **operands})


def after(earlier, later):
    return [{"call": "record", "stream": earlier, "handle": 9}, {"call": "wait", "stream": later, "handle": 9}]


def run_of(step, captured=(PRODUCT,), recorded=None):
    recorded = recorded or [*section(PASSES, *op("aten.mm", PRODUCT)), TRANSFER]
    graph = [line | {"graph": 1, "stream": 2} for line in captured]
    return parsed(*graph, *section(UNLOGGED_STEP, *step), *section(RECORDED_STEP, *recorded))


def halves(*shape):
    return Operand.of(shape, item_bytes=2)


def seconds_of(name, inputs, outputs=(), kernel="", blocks=1, **numbers):
    return cost_of(Op(name, inputs, outputs, numbers), [Event("kernel", kernel, blocks=blocks)]).seconds - LAUNCH


@pytest.mark.parametrize("call", ["illegal", "unmodelled", "out of memory", "fallback", "failed"])
def test_a_fault_fails_unless_it_was_provoked(call):
    [fault] = checks.faults_in(parsed(*section("test_it", {"call": call}, {"call": call})))
    assert fault.endswith("(in test_it) (2 times)")
    assert checks.faults_in(parsed(*section(PROVOKED, {"call": call}))) == []


def test_only_an_unlogged_step_must_wait_at_most_once():
    assert checks.faults_in(parsed(SYNC, *section(UNLOGGED_STEP, SYNC), *section("a logged step", SYNC, SYNC))) == []
    [fault] = checks.faults_in(parsed(*section(UNLOGGED_STEP, SYNC), *section(UNLOGGED_STEP, SYNC, SYNC)))
    assert "waits 2 times" in fault


@pytest.mark.parametrize(("gigabytes", "fails"), [(42.0, True), (43.0, False), (57.0, False), (58.0, True)])
def test_the_dry_run_may_misjudge_the_peak_by_15_percent_either_way(gigabytes, fails):
    reserved = [{"call": "reserved", "bytes": size * 10**9} for size in (10, 50, 20, 99)]
    peak = checks.peak_reserved_bytes(parsed(*reserved[:3], *section(RECORDED_STEP, reserved[3])))
    estimated = checks.estimated_bytes(f"Steps left: 4\nMemory a GPU, estimated: {gigabytes} GB (3.0 of state)")
    assert bool(checks.memory_faults(estimated, peak)) == fails


@pytest.mark.parametrize(
    ("step", "milliseconds"),
    [
        ([REPLAY, *after(0, 1), TRANSFER], 125),
        ([TRANSFER, *after(1, 0), REPLAY], 125),
        ([REPLAY, SYNC, TRANSFER], 125),
        ([*after(0, 1), TRANSFER, REPLAY, *after(1, 0)], 105),
    ],
)
def test_overlap_is_credited_only_where_no_wait_forbids_it(step, milliseconds):
    estimate = estimate_step(run_of(step))
    assert estimate.seconds == pytest.approx(milliseconds * MS, rel=1e-3)
    assert estimate.seconds_without_overlap == pytest.approx(125 * MS, rel=1e-3)
    assert estimate.table().splitlines()[-1].split()[-1] == "125.0"


@pytest.mark.parametrize("captured", [[], [PRODUCT, PRODUCT], [PRODUCT | {"flop": 1}]])
def test_there_is_no_estimate_unless_the_costed_launches_are_the_graphs(captured):
    with pytest.raises(LaunchMismatch):
        estimate_step(run_of([REPLAY, TRANSFER], captured))


def test_each_replay_counts():
    recorded = 2 * [REPLAY, *section(PASSES, *op("aten.mm", PRODUCT))]
    assert estimate_step(run_of([REPLAY, REPLAY], recorded=recorded)).seconds == pytest.approx(205 * MS, rel=1e-3)


def test_an_optimizer_that_needs_more_than_is_allowed_for_it_counts_in_full():
    estimate = estimate_step(run_of([PRODUCT], recorded=op("aten.bmm", PRODUCT)))
    assert {row.kind: round(row.seconds / MS) for row in estimate.rows} == {"optimizer": 100, "host": 0}


def test_a_launch_counts_for_the_innermost_op():
    kernel, rows = {"call": "kernel", "blocks": 1}, [{"shape": [1000, 8], "item_bytes": 2, "items": 2000}]
    recorded = section(PASSES, *op("dbert.outer", *op("triton.inner", kernel, inputs=rows)))
    inner, _ = estimate_step(run_of([kernel], recorded=recorded)).rows
    assert (inner.kind, inner.launches, inner.bytes) == ("inner", 1, 4000)


def test_a_triton_kernel_takes_the_longer_of_its_bytes_and_its_blocks():
    rows = [halves(1_350_000, 500)]
    assert seconds_of("triton.fused", rows, rows, blocks=10**5) == pytest.approx(1 * MS)
    assert seconds_of("triton.fused", rows, rows, blocks=10**7) == pytest.approx(10 * MS)


def test_torchs_layer_norm_pays_for_a_block_on_each_short_row():
    rows = [halves(10**6, 64)]
    seconds = seconds_of("aten.native_layer_norm", rows, rows, "vectorized_layer_norm_kernel", blocks=10**6)
    assert seconds == pytest.approx(1 * MS)


def test_a_strided_kernel_is_slower_than_a_vectorized_one():
    rows = [halves(1_350_000, 500)]
    assert seconds_of("aten.mul", rows, rows, "_ZN2at6native29vectorized_elementwise_kernelI") == pytest.approx(1 * MS)
    assert seconds_of("aten.mul", rows, rows, "_ZN2at6native18elementwise_kernelI") == pytest.approx(1.8 * MS)


def test_attention_pays_for_whole_tiles():
    heads, a_pair = halves(1000, 12, 8, 64), 4 * 64 / 140e12
    seconds = seconds_of("aten._scaled_dot_product_efficient_attention", [heads] * 3)
    assert seconds == pytest.approx(12_000 * 64 * 64 * a_pair)
    sizes = {"query_width": 8, "key_width": 130, "QUERIES": 32, "KEYS": 32, "HEAD": 64}
    seconds = seconds_of("triton.attend_forward", [heads] * 3, blocks=12_000, **sizes)
    assert seconds == pytest.approx(12_000 * 32 * 160 * a_pair)
