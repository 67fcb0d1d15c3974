"""Makes pytest run only the scenarios and the tests that need a GPU, and notes each outcome in the log."""

from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.null_gpu.integers import ComputeIntegersOnHost
from tests.null_gpu.log import PROVOKED
from tests.null_gpu.notes import mock, note, section
from tests.null_gpu.patches import patch_every_process

_OPCHECK = "opcheck compares each argument's values before and after"
# Tests that cannot pass without computed values.
NEEDS_VALUES = {
    "test_a_gpu_gives_the_result_of_the_cpu": "it reads the results; the part `commands` makes the same calls",
    "test_a_nan_reaches_the_loss_of_its_own_context_only": "it reads the losses",
    "test_both_kernels_are_in_the_graph_and_padding_changes_nothing": "it reads the losses",
    "test_dorn_ops_pass_opcheck": _OPCHECK,
    "test_gather_ops_pass_opcheck": _OPCHECK,
    "test_rows_are_found_beyond_32_bit_offsets": "it reads the rows",
    "test_sequences_that_share_a_block_stay_apart_in_fused_attention": "it reads the losses",
    "test_the_gradient_has_the_same_bits_on_every_run": "it reads the gradients",
    "test_the_op_passes_opcheck_on_a_gpu": _OPCHECK,
}
# Tests whose shapes depend on masks.
NEEDS_INTEGERS = {"test_a_users_own_training_gets_no_attention_from_cudnn"}
# Tests whose point is an illegal call or a fallback.
PROVOKES_FAULTS = {"test_a_refused_launch_raises", "test_eager_passes_work_after_a_capture_has_failed"}

_SCENARIOS = Path(__file__).with_name("scenarios")


def pytest_configure():
    patch_every_process()


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if item.path.parent == _SCENARIOS or _needs_a_gpu(item)]
    for item in items:
        if reason := NEEDS_VALUES.get(item.originalname):
            item.add_marker(pytest.mark.skip(reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    with (
        section(item.name),
        section(PROVOKED) if item.originalname in PROVOKES_FAULTS else nullcontext(),
        ComputeIntegersOnHost() if item.originalname in NEEDS_INTEGERS else nullcontext(),
    ):
        return (yield)


def pytest_runtest_teardown():
    mock.cudaGetLastError()  # on a GPU, dbert's kernels have a runtime of their own, whose errors torch never sees


def pytest_runtest_logreport(report):
    test = report.head_line.partition("[")[0] if report.skipped else report.head_line
    if report.skipped:
        note("skipped", name=f"{test}: {report.longrepr[2].removeprefix('Skipped: ')}")
    elif report.failed:
        note("failed", name=f"{test}: {report.longrepr.reprcrash.message.splitlines()[0]}")


def _needs_a_gpu(item):
    """Returns whether a test takes the fixture `gpu`, directly or as another fixture's parameter."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    return "gpu" in item.fixturenames or any(isinstance(each, str) and each == "gpu" for each in parameters)
