"""Each start of a run claims the next attempt number. There is no lock to go stale: the highest attempt wins."""

import os
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Self

from dbert.errors import UserError
from dbert.storage import Location
from dbert.storage.exclusive import create_exclusively
from dbert.storage.manifest import Versioned
from dbert.storage.migrations import ATTEMPT
from dbert.storage.process import Process

HEARTBEAT_EVERY_SECONDS = 30.0
SILENT_MINUTES = 10  # longer than a job waits for storage, with room for clocks that differ


class Heartbeat:
    """Tells whether an attempt's job still runs, which decides who may take over a run that has no checkpoint yet.

    It keeps two files beside the claim: the time of the job's last sign of life, and a mark that it has ended.
    """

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


class Claim(Versioned):
    FORMAT = ATTEMPT

    token: str  # tells this claim from an older one of the same number on another node's disk
    started: str
    ranks: int
    last_step: int
    slurm_job: str | None
    settings: dict[str, Any] | None  # the hyperparameters, if the run had no checkpoint to hold them
    process: Process | None


@dataclass(frozen=True)
class Attempt:
    run: Location
    number: int
    claim: Claim

    @classmethod
    def begin(cls, run: Location, ranks: int, last_step: int, settings: dict[str, Any] | None = None) -> Self:
        """Claims the run's next attempt number. Pass the hyperparameters as `settings` if no checkpoint has them."""
        claim = Claim(
            token=uuid.uuid4().hex,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            ranks=ranks,
            last_step=last_step,
            slurm_job=os.environ.get("SLURM_JOB_ID"),
            settings=settings,
            process=Process.this(),
        )
        while True:  # whoever takes the number first is seen in the next round
            numbers = attempt_numbers(run)
            if settings:
                check_no_other_job(run, numbers, last_step, settings)
            file = claim_file(run, number := max(numbers, default=0) + 1)
            # A request that is retried after a lost answer finds its own claim.
            if create_exclusively(file, claim.encode()) or file.read() == claim.encode():
                return cls(run, number, claim)

    @property
    def heartbeat(self) -> Heartbeat:
        return Heartbeat(claim_file(self.run, self.number))

    def check_visible(self) -> None:
        """Raises unless this rank reads the same claim, as it would not if `--out` were on each node's own disk."""
        if Claim.read(claim_file(self.run, self.number)) != self.claim:
            raise UserError(f"not every rank sees the same {self.run}; --out must be on shared or object storage")

    def check_not_superseded(self) -> None:
        if (highest := max(attempt_numbers(self.run), default=0)) > self.number:
            raise UserError(f"attempt {highest} has taken over {self.run}, so this job, attempt {self.number}, stops")


def check_no_other_job(run: Location, numbers: list[int], last_step: int, settings: dict[str, Any]) -> None:
    """Raises if a live attempt has other settings and began with no checkpoint, since it would lose all its work."""
    for number in numbers:
        claim = Claim.read(file := claim_file(run, number))
        if not (claim and claim.settings and claim.process) or claim.process.is_known_to_be_dead:
            continue
        if Heartbeat(file).is_alive(datetime.fromisoformat(claim.started).timestamp()):
            check_same_settings(
                f"{run} is in use by attempt {number}, a live job",
                claim.settings | {"steps": claim.last_step},
                settings | {"steps": last_step},
                way_out=f"change --out. A job that was killed counts as live for up to {SILENT_MINUTES} minutes",
            )


def check_same_settings(
    holder: str, before: dict[str, Any], now: dict[str, Any], way_out: str = "restore them, or change --out"
) -> None:
    """Raises a `UserError` that begins with `holder` and lists the changes, if `now` differs from `before`."""
    if changes := [f"--{key} was {before.get(key)}, now {now[key]}" for key in now if before.get(key) != now[key]]:
        raise UserError(f"{holder} with other settings ({'; '.join(changes)}); {way_out}")


def attempt_numbers(run: Location) -> list[int]:
    matches = (re.fullmatch(r"attempt-(\d+)", name) for name in (run / "attempts").children())
    return sorted(int(match[1]) for match in matches if match)


def claim_file(run: Location, number: int) -> Location:
    return run / "attempts" / f"attempt-{number}"
