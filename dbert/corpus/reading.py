"""Holds the state of a file while it is read, and the errors that can stop the reader."""

from collections.abc import Callable
from dataclasses import dataclass

from dbert.corpus.dialogue import TOO_LONG
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.errors import UserError
from dbert.messages.content import BadRecord


class NoDialogues(UserError):
    """Says that a file holds something other than dialogues. In a folder or an archive, such a file is skipped."""


class OutOfOrder(BadRecord):
    """Says that turns contradict their timestamps. It is never skipped, since many records may have the same fault."""


@dataclass
class ReadState:
    """Holds what every reader needs to count lines and to report the bad records of one file."""

    name: str
    settings: ReadSettings
    statistics: Statistics
    unit: str = "line"  # what the numbers in messages count
    tolerated_errors: int = 0  # how many are skipped without --skip_bad_records, as detection does
    lines_before: Callable[[], int] = lambda: 0  # before this piece of the file; slow, so only errors call it
    lines: int = 0  # read so far

    def error(self, line: int, problem: object) -> UserError:
        """Returns an error that names the file and the line."""
        return UserError(f"{self.name}, {self.unit} {self.lines_before() + line}: {problem}")

    def reject(self, line: int, problem: object) -> None:
        """Raises an error for a bad record, or only counts the record if bad records may be skipped."""
        if isinstance(problem, OutOfOrder):
            raise self.error(line, problem) from problem
        is_tolerated = self.statistics.dropped["bad records"] < self.tolerated_errors and TOO_LONG not in str(problem)
        if not (self.settings.skip_bad_records or is_tolerated):
            raise self.error(line, f"{problem}; mend it, or leave such records out with --skip_bad_records")
        self.statistics.leave_out("bad records", f"{self.name}, {self.unit} ", line, f": {problem}")


def escape_surrogates(text: str) -> str:
    """Escapes lone surrogates, which a file name may contain and JSON may not."""
    return text.encode(errors="backslashreplace").decode()
