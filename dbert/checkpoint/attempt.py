"""Each start of a run claims the next attempt number. There is no lock to go stale: the highest attempt wins."""

import os
import re
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

from dbert.errors import UserError
from dbert.manifest import Versioned
from dbert.storage import Location


class Claim(Versioned):
    FORMAT = "dbert attempt"
    VERSION = 1

    token: str  # tells this claim from an older one of the same number on another node's disk
    started: str
    ranks: int
    last_step: int
    slurm_job: str | None


@dataclass(frozen=True)
class Attempt:
    run: Location
    number: int
    claim: Claim

    @classmethod
    def begin(cls, run: Location, ranks: int, last_step: int) -> Self:
        claim = Claim(
            token=uuid.uuid4().hex,
            started=datetime.now(UTC).isoformat(timespec="seconds"),
            ranks=ranks,
            last_step=last_step,
            slurm_job=os.environ.get("SLURM_JOB_ID"),
        )
        number = max(attempt_numbers(run), default=0) + 1
        # A request that is retried after a lost answer finds its own claim.
        while not claim_file(run, number).claim(claim.encode()) and claim_file(run, number).read() != claim.encode():
            number += 1
        return cls(run, number, claim)

    def check_visible(self) -> None:
        if Claim.read(claim_file(self.run, self.number)) != self.claim:
            raise UserError(f"not every rank sees the same {self.run}; --out must be on shared or object storage")

    def check_not_superseded(self) -> None:
        if (highest := max(attempt_numbers(self.run), default=0)) > self.number:
            raise UserError(f"attempt {highest} has taken over {self.run}, so this job, attempt {self.number}, stops")


def attempt_numbers(run: Location) -> list[int]:
    matches = (re.fullmatch(r"attempt-(\d+)", name) for name in (run / "attempts").children())
    return sorted(int(match[1]) for match in matches if match)


def claim_file(run: Location, number: int) -> Location:
    return run / "attempts" / f"attempt-{number}"
