"""Runs the cases against emulated libraries, in a Python that has a sanitizer preloaded.

    python -m tests.ops.sanitized_run LIBRARY...

Each library gets a forked process, since a sanitizer's first report ends it and torch is slow to import here. That
process writes to LIBRARY.log, and its exit code goes to LIBRARY.status.
"""

import multiprocessing
import os
import sys
from pathlib import Path

import pytest

from tests.ops.cases import CASES, DTYPES
from tests.ops.emulation import use_library


def run_cases(library):
    with library.with_suffix(".log").open("w") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    use_library(pytest.MonkeyPatch(), library)
    for name, case in CASES.items():
        for dtype in DTYPES:
            case.check("cpu", dtype)
            print("passed", name, dtype, flush=True)


if __name__ == "__main__":
    for library in map(Path, sys.argv[1:]):
        process = multiprocessing.get_context("fork").Process(target=run_cases, args=[library])
        process.start()
        process.join()
        library.with_suffix(".status").write_text(str(process.exitcode))
