"""Tests the choice of implementation, and the loud fallback. The CPU plays the GPU's part."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils.checkpoint import checkpoint

from dbert.ops import choice, choose_kernels, cuda, dorn_loss, gather_rows, reference
from dbert.ops.self_check import output_and_grads
from tests.ops.cases import CASES, DTYPES, WINDOWS, normal
from tests.ops.emulation import Bug, stand_in_for_gpu, use_library

CPU = torch.device("cpu")
SOURCE = normal(5, 8, seed=0)
DORN_INPUTS = CASES["dorn_loss: usual"].inputs(CPU, torch.float32)


@pytest.fixture
def cpu_as_gpu(monkeypatch):
    stand_in_for_gpu(monkeypatch)
    monkeypatch.setattr(choice, "KERNEL_DEVICE_TYPE", "cpu")
    monkeypatch.setattr(choice, "architecture_of", lambda device: "sm_90")


@pytest.fixture
def launches(monkeypatch):
    """Returns a list that collects the names of the entry points that are called."""
    names, launch = [], cuda.launch

    def record(name, *arguments, dtype):
        names.append(name)
        launch(name, *arguments, dtype=dtype)

    monkeypatch.setattr(cuda, "launch", record)
    return names


def assert_falls_back(caplog, cause):
    assert choose_kernels(CPU, torch.float32).startswith("reference implementations (the CUDA kernels are unusable")
    assert torch.equal(gather_rows(SOURCE, WINDOWS), reference.gather_rows(SOURCE, WINDOWS))
    assert torch.equal(dorn_loss(*DORN_INPUTS), reference.dorn_loss(*DORN_INPUTS))
    (warning,) = [record for record in caplog.records if record.name == choice.__name__]
    assert warning.levelname == "WARNING"
    assert cause in warning.message


def test_a_cpu_gets_the_reference_implementations_in_silence(caplog):
    assert choose_kernels(CPU, torch.bfloat16) == "reference implementations"
    assert not caplog.records


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_kernels_that_agree_are_used_and_not_checked_again(emulated, cpu_as_gpu, launches, dtype):
    assert choose_kernels(CPU, dtype) == "CUDA kernels (sm_90)"
    launches.clear()
    gather_rows(SOURCE.to(dtype), WINDOWS)
    dorn_loss(*CASES["dorn_loss: usual"].inputs(CPU, dtype))
    assert launches == ["gather_rows_forward", "dorn_loss_forward"]


@pytest.mark.parametrize(
    "mode",
    [nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")],
    ids=["plain", "no_grad", "inference_mode", "autocast"],
)
def test_the_first_use_makes_the_same_choice(emulated, cpu_as_gpu, launches, mode):
    with mode():
        gather_rows(SOURCE, WINDOWS)
    assert launches[-2:] == ["dorn_loss_backward", "gather_rows_forward"]  # the check's end, and then the op


def test_the_first_use_may_come_under_activation_checkpointing(emulated, cpu_as_gpu, launches):
    source = SOURCE.clone().requires_grad_()
    checkpoint(lambda source: gather_rows(source, WINDOWS).sin(), source, use_reentrant=False).sum().backward()
    assert launches[-1] == "gather_rows_backward"


@pytest.mark.parametrize("path", ["kernels", "reference implementations"])
def test_the_ops_compile_into_one_graph(request, path):
    if path == "kernels":
        request.getfixturevalue("emulated")
        request.getfixturevalue("cpu_as_gpu")
    offsets, gold_scores = torch.tensor([0, 6, 13]), normal(13, seed=1)

    def losses(source):
        states = gather_rows(source, WINDOWS)
        return dorn_loss(2 * states, states, gold_scores, offsets, 0.5)

    torch.compiler.reset()
    compiled = output_and_grads(torch.compile(losses, fullgraph=True, backend="aot_eager"), [SOURCE], torch.ones(2))
    torch.testing.assert_close(compiled, output_and_grads(losses, [SOURCE], torch.ones(2)))
    assert choose_kernels(CPU, torch.float32).startswith("CUDA kernels") == (path == "kernels")


def test_the_check_leaves_the_global_generators_alone(emulated, cpu_as_gpu):
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()

    before = states()
    assert choose_kernels(CPU, torch.float32).startswith("CUDA kernels")
    assert states() == before


def test_no_nvcc_gives_a_loud_fallback(cpu_as_gpu, caplog, monkeypatch, tmp_path, cache_folder):
    monkeypatch.delenv("CUDA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert_falls_back(caplog, "nvcc is neither under CUDA_HOME nor on PATH")


def test_a_failed_build_gives_a_loud_fallback(cpu_as_gpu, caplog, fake_nvcc):
    fake_nvcc('echo "unsupported GNU version" >&2; exit 1')
    assert_falls_back(caplog, "unsupported GNU version")


def test_a_library_that_does_not_load_gives_a_loud_fallback(cpu_as_gpu, caplog, fake_nvcc, cache_folder):
    fake_nvcc()
    assert_falls_back(caplog, f"OSError: {cache_folder}")


@pytest.mark.parametrize(
    ("bug", "cause"),
    [
        (Bug("gather_rows", "sum_over(begin + warp,", "sum_over(begin + warp + 1,"), "gather_rows' gradient differs"),
        (Bug("dorn_loss", "mean_grad / context.length()", "mean_grad"), "dorn_loss's gradient of states differs"),
    ],
    ids=["a crowded row loses a reader", "a mean becomes a sum"],
)
def test_a_wrong_kernel_gives_a_loud_fallback(emulated_builds, cpu_as_gpu, caplog, monkeypatch, bug, cause):
    use_library(monkeypatch, emulated_builds.build(bug=bug))
    assert_falls_back(caplog, cause)


def test_a_type_without_kernels_gives_a_loud_fallback(cpu_as_gpu, caplog):
    assert gather_rows(SOURCE.double(), WINDOWS).dtype == torch.float64
    assert "float32, bfloat16 and float16 only" in caplog.text
