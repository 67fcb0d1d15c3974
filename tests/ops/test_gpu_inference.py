"""Tests replies, scores and labels on a real device. tests/inference/test_devices.py simulates one."""

import pytest

from tests.inference.calls import CALLS, same_as


@pytest.mark.parametrize(("make", "call"), CALLS.values(), ids=CALLS)
def test_a_gpu_gives_the_result_of_the_cpu(gpu, make, call):
    holder = make()
    expected = call(holder)
    holder.model.to(gpu)
    assert call(holder) == same_as(expected)
