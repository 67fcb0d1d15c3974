"""Tells whether an attempt's job still runs, which decides who may take over a run that has no checkpoint yet."""

import threading
import time
from contextlib import suppress

from dbert.errors import UserError
from dbert.storage import Location

HEARTBEAT_EVERY_SECONDS = 30.0
SILENT_MINUTES = 10  # longer than a job waits for storage, with room for clocks that differ


class Heartbeat:
    """Keeps two files beside a claim: the time of the job's last sign of life, and a mark that it has ended."""

    def __init__(self, claim: Location) -> None:
        self._beat, self._end = (Location(f"{claim.url}.{name}", claim.retry) for name in ("pulse", "ended"))
        self._has_ended = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._send_until_ended, name="heartbeat", daemon=True).start()

    def end(self) -> None:
        self._has_ended.set()
        with suppress(Exception):  # storage may be why the job ends, and silence will say the same
            self._end.grow(b"ended\n")

    def is_alive(self, started: float) -> bool:
        with suppress(FileNotFoundError):
            self._end.size()
            return False
        last_beat = self._beat.read_if_present()
        return time.time() - (started if last_beat is None else float(last_beat)) < 60 * SILENT_MINUTES

    def _send_until_ended(self) -> None:
        while not self._has_ended.wait(HEARTBEAT_EVERY_SECONDS):
            with suppress(UserError):
                self._beat.publish(b"%d\n" % time.time())
