"""Turns USR1, TERM and Ctrl-C into a request that the loop looks at after each step. It imports no torch."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


@dataclass
class StopRequest:
    is_set: bool = False


@contextmanager
def listening_for_stop() -> Iterator[StopRequest]:
    """Yields a request that USR1, TERM or Ctrl-C sets while the block runs. A second Ctrl-C quits at once."""
    request = StopRequest()

    def handle(number: int, _: Any) -> None:
        request.is_set = True
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            # Not through logging or sys.stderr, which the handler may have interrupted.
            with suppress(OSError):  # in `dbert train | tee`, Ctrl-C has ended the reader too
                os.write(2, b"\nSaving after this step. Ctrl-C again quits at once.\n")

    earlier = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def deferring_stop_signals() -> Iterator[None]:
    """Delays USR1 and TERM until the block ends. Ctrl-C quits at once, since no handler can run while torch waits."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, set(STOP_SIGNALS) - {signal.SIGINT})
    on_ctrl_c = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, on_ctrl_c)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
