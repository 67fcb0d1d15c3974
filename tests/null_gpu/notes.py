"""Adds Python's lines to the log, in order with the mock's. Only a process on the null GPU can import this."""

import ctypes
import json
import os
from contextlib import contextmanager
from pathlib import Path

from tests.null_gpu.build import LIBRARY

mock = ctypes.CDLL(str(LIBRARY))


def note(call, **fields):
    mock.null_gpu_write(json.dumps({"call": call, **fields}).encode())


def log_lines():
    return Path(os.environ["NULL_GPU_LOG"]).read_text().splitlines()


@contextmanager
def section(name):
    note("begin", name=name)
    try:
        yield
    finally:
        note("end", name=name)
