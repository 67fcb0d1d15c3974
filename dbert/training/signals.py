"""Turns USR1, TERM and Ctrl-C into a request that the loop looks at after each step. It imports no torch."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

STOP_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)


@dataclass
class StopRequest:
    is_made: bool = False


@contextmanager
def listening_for_stop() -> Iterator[StopRequest]:
    request = StopRequest()

    def handle(number: int, _: Any) -> None:
        request.is_made = True
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            # Not through logging or sys.stderr, which the handler may have interrupted.
            os.write(2, b"\nSaving after this step. Ctrl-C again quits at once.\n")

    earlier = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield request
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def stop_signals_held() -> Iterator[None]:
    """They arrive after the block. Ctrl-C is let through, for whoever has tired of waiting."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, set(STOP_SIGNALS) - {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
