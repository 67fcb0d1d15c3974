"""Holds what the workers of all executors have in common."""

import gc
import os
import threading
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")  # a task's item
R = TypeVar("R")  # a task's result
OUT_OF_MEMORY = "perhaps for lack of memory; try fewer --workers"


def tune_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker leaks with a warning
