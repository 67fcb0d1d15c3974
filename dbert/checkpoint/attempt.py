"""Each start of a run claims the next attempt number. There is no lock to go stale: the highest attempt wins."""

import re
import uuid
from dataclasses import dataclass
from typing import Self

from dbert.errors import UserError
from dbert.storage import Location


@dataclass(frozen=True)
class Attempt:
    run: Location
    number: int
    token: bytes  # tells this claim from an older one of the same number on another node's disk

    @classmethod
    def claim(cls, run: Location) -> Self:
        attempt = cls(run, _highest_attempt(run) + 1, uuid.uuid4().hex.encode())
        while not attempt._file.claim(attempt.token):
            attempt = cls(run, attempt.number + 1, attempt.token)
        return attempt

    def check_visible(self) -> None:
        try:
            is_visible = self._file.read() == self.token
        except FileNotFoundError:
            is_visible = False
        if not is_visible:
            raise UserError(f"not every rank sees the same {self.run}; --out must be on shared or object storage")

    def check_not_superseded(self) -> None:
        if (highest := _highest_attempt(self.run)) > self.number:
            raise UserError(f"attempt {highest} has taken over {self.run}, so this job, attempt {self.number}, stops")

    @property
    def _file(self) -> Location:
        return self.run / "attempts" / f"attempt-{self.number}"


def _highest_attempt(run: Location) -> int:
    matches = (re.fullmatch(r"attempt-(\d+)", name) for name in (run / "attempts").children())
    return max((int(match[1]) for match in matches if match), default=0)
