"""Runs the kernels' source on the CPU through the custom ops, under ASan with UBSan and under TSan."""

import os
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.ops.cases import CASES, DTYPES
from tests.ops.emulation import Bug

REPOSITORY = Path(__file__).parents[2]
RUNTIMES = {"address,undefined": "libasan.so", "thread": "libtsan.so"}
ENVIRONMENT = {
    # Python never frees everything. New memory is filled with NaNs, which shows an output that is not written.
    "ASAN_OPTIONS": "detect_leaks=0:malloc_fill_byte=255:max_malloc_fill_size=1048576",
    "TSAN_OPTIONS": "halt_on_error=1:ignore_noninstrumented_modules=1",
    # One thread in the process, so that it can fork.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}


@dataclass(frozen=True)
class Catch:
    bug: Bug
    sanitizer: str
    report: str


CATCHES = {
    "write out of bounds": Catch(
        Bug("dorn_loss", "losses[blockIdx.x] = loss", "losses[blockIdx.x + 1] = loss"),
        sanitizer="address,undefined",
        report="heap-buffer-overflow",
    ),
    "misaligned 16-byte load": Catch(
        Bug("gather_rows", " && is_aligned(input)", " && (is_aligned(input) || true)"),
        sanitizer="address,undefined",
        report="misaligned address",
    ),
    # In the emulator's order this one still gives the right sums, so nothing but the sanitizer can see it.
    "missing barrier": Catch(
        Bug("gather_rows", "__syncthreads();  // the shares are free", "//"),
        sanitizer="thread",
        report="ThreadSanitizer: data race",
    ),
}


@dataclass(frozen=True)
class StepResult:
    status: int
    log: str


def runtime_path(name):
    path = subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()
    if not Path(path).is_absolute():
        pytest.skip(f"needs {name}, which this g++ lacks")
    return path


@pytest.fixture(scope="module")
def outcomes_under(emulated_builds):
    @cache
    def run(sanitizer):
        """Returns the outcome for each bug that this sanitizer should catch, and under None for the real kernels."""
        # The runtime looks for libstdc++'s functions as it starts, before Python would load them.
        preload = f"{runtime_path(RUNTIMES[sanitizer])} {runtime_path('libstdc++.so')}"
        flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
        bugs = [None, *(catch.bug for catch in CATCHES.values() if catch.sanitizer == sanitizer)]
        libraries = {bug: emulated_builds.build(flags, bug) for bug in bugs}
        subprocess.run(
            [sys.executable, "-m", "tests.ops.sanitized_run", *libraries.values()],
            env=os.environ | ENVIRONMENT | {"LD_PRELOAD": preload},
            cwd=REPOSITORY,
            check=True,
        )
        return {
            bug: StepResult(int(path.with_suffix(".status").read_text()), path.with_suffix(".log").read_text())
            for bug, path in libraries.items()
        }

    return run


@pytest.mark.parametrize("sanitizer", RUNTIMES)
def test_every_case_passes_with_no_report(outcomes_under, sanitizer):
    outcome = outcomes_under(sanitizer)[None]
    assert outcome.status == 0, outcome.log
    assert outcome.log.count("passed") == len(CASES) * len(DTYPES)


@pytest.mark.parametrize("catch", CATCHES.values(), ids=CATCHES)
def test_a_planted_bug_is_caught(outcomes_under, catch):
    outcome = outcomes_under(catch.sanitizer)[catch.bug]
    assert outcome.status != 0
    assert catch.report in outcome.log
