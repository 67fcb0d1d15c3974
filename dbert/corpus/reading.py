"""One file being read, and the ways in which that stops."""

from collections.abc import Callable
from dataclasses import dataclass

from dbert.corpus.dialogue import TOO_LONG
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.errors import UserError, excerpt
from dbert.messages.content import BadRecord


class NoDialogues(UserError):
    """The file holds something else. In a folder or an archive, it is passed over."""


class OutOfOrder(BadRecord):
    """Its turns go against their times. Skipping it is no cure, since any number of others may be like it."""


@dataclass
class Reading:
    name: str
    settings: ReadSettings
    statistics: Statistics
    unit: str = "line"
    patience: int = 0  # the bad records that a sample passes over
    lines_before: Callable[[], int] = lambda: 0  # in a piece of a file; it takes a pass, so only an error asks
    lines: int = 0  # read so far

    def error(self, line: int, problem: object) -> UserError:
        return UserError(f"{self.name}, {self.unit} {self.lines_before() + line}: {problem}")

    def reject(self, line: int, problem: object) -> None:
        """Stops at a bad record, unless the user has asked to skip those."""
        if isinstance(problem, OutOfOrder):
            raise self.error(line, problem) from problem
        is_borne = self.statistics.dropped["bad records"] < self.patience and TOO_LONG not in str(problem)
        if not (self.settings.skip_bad_records or is_borne):
            raise self.error(line, f"{problem}; mend it, or leave such records out with --skip_bad_records")
        self.statistics.leave_out("bad records", f"{self.name}, {self.unit} ", line, f": {problem}")


def encodable(text: str) -> str:
    """Escapes lone surrogates, which a file's name may have and JSON may not."""
    return text.encode(errors="backslashreplace").decode()


glimpse = excerpt
