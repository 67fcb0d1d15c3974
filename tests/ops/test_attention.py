"""Tests the fused attention against the layers' own, in Triton's interpreter and on a GPU."""

import json
import os
import sys

import pytest
import torch

from tests.harness import ROOT, finish
from tests.ops import attention_cases as cases


def test_the_interpreted_kernels_equal_the_layers_attention():
    """It runs in float32, since the interpreter is wrong in bf16."""
    output = finish([sys.executable, "-m", cases.__name__], cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "1"})
    errors = json.loads(output.splitlines()[-1])
    assert errors == {case: pytest.approx([0] * 4, abs=1e-5) for case in cases.CASES}  # about 100 roundings


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", cases.CASES)
def test_the_kernels_equal_the_layers_attention_on_a_gpu(gpu, case, dtype):
    # The operands of each of three products in a row are rounded, by a quarter of eps or so.
    assert cases.errors(case, gpu, dtype) == pytest.approx([0] * 4, abs=2 * torch.finfo(dtype).eps)


def test_the_op_passes_opcheck_on_a_gpu(gpu):
    cases.check_op("turns", gpu, torch.bfloat16)
