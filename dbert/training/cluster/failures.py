"""Reports a hang, a lost rank or a lack of memory in one line."""

import faulthandler
import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Self

import torch
import torch.distributed as dist

from dbert.errors import Outage, UserError, one_line

logger = logging.getLogger(__name__)


class Watchdog(AbstractContextManager["Watchdog"]):
    """Exits the process unless `reset` is called in time. An exception would not reach a thread stuck in a library."""

    def __init__(self, minutes: float) -> None:
        self._minutes, self._dismissed = minutes, threading.Event()
        self.reset()

    def reset(self) -> None:
        self._deadline = time.monotonic() + 60 * self._minutes

    def __enter__(self) -> Self:
        threading.Thread(target=self._watch, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: Any) -> None:
        self._dismissed.set()

    def _watch(self) -> None:
        while (seconds := self._deadline - time.monotonic()) > 0:
            if self._dismissed.wait(seconds):
                return
        logger.error(
            f"no step has ended for {self._minutes:g} minutes (--hang_minutes), so a rank or a device hangs. "
            f"This is where rank {os.environ.get('RANK', '0')} waits:"
        )
        faulthandler.dump_traceback()
        os._exit(Outage.exit_status)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Turns running out of memory into a `UserError`, and losing contact with another rank into an `Outage`."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # On a CPU, torch's allocator and gloo both raise a plain RuntimeError.
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "DefaultCPUAllocator" in str(error):
            raise UserError(
                "out of memory; lower train_micro_batch_size_per_gpu in the --ds_config, or add "
                "--selective_checkpointing, --activation_checkpointing or --fixed_shapes false, "
                "or use --ds_config zero3. None of them changes what is learned"
            ) from error
        if isinstance(error, dist.DistError) or "gloo" in str(error):
            raise Outage(f"lost contact with another rank, whose output may say why: {one_line(error)}") from error
        raise
