"""What the workers of every engine have in common."""

import gc
import os
import threading

from tqdm import tqdm

OUT_OF_MEMORY = "perhaps for lack of memory; try fewer --workers"


def tune_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker leaks with a warning
