"""What reading has found and left out, and the ways in which it stops."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, Transcript
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")

SAMPLE_RECORDS = 200
_MOST_NAMED = 8


class NoDialogues(UserError):
    """The file holds something else. In a folder or an archive, it is passed over."""


class Doubt(Exception):
    """Why a file's layout is not clear, and flags that might settle it. They are tried before they are offered."""

    def __init__(self, problem: str, *options: dict[str, Any], has_dialogues: bool = True) -> None:
        super().__init__(problem)
        self.options, self.has_dialogues = options, has_dialogues


class BadRecord(Exception):
    """What is wrong with a record, for the reader that knows its line."""


@dataclass
class Tally:
    """The files that were read in one way."""

    first_file: str
    examples: list[Transcript] = field(default_factory=list)
    files: int = 0
    dialogues: int = 0
    turns: int = 0


@dataclass
class Findings:
    layouts: dict[str, Tally] = field(default_factory=dict)  # by their flags
    dropped: Counter[str] = field(default_factory=Counter)
    is_quiet: bool = False
    _warnings: Counter[str] = field(default_factory=Counter)

    def leave_out(self, kind: str, which: str) -> None:
        self.dropped[kind] += 1
        self.warn(kind, f"left out: {which}")

    def warn(self, kind: str, message: str) -> None:
        """Of the first few of each kind."""
        self._warnings[kind] += 1
        if self._warnings[kind] <= _MOST_NAMED and not self.is_quiet:
            logger.warning("%s", message)


@dataclass
class Reading:
    """One file, being read."""

    name: str
    settings: ReadSettings
    findings: Findings
    as_contexts: bool = False  # to be answered, so they need no reply
    unit: str = "line"
    is_chosen: bool = True  # by the user, and not just found in a folder or an archive

    def trial(self) -> "Reading":
        """For a sample: it stops at no bad record, and tells the user nothing."""
        return replace(self, settings=replace(self.settings, skip_bad_records=True), findings=Findings(is_quiet=True))

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {line}: {problem}")

    def reject(self, line: int, problem: object) -> None:
        """Stops at a bad record, unless the user has asked to skip those."""
        if not self.settings.skip_bad_records:
            raise self.error(line, f"{problem}; mend it, or leave such records out with --skip_bad_records")
        self.findings.leave_out("bad records", str(self.error(line, str(problem))))


def head_of(items: Iterator[T], characters_in: Callable[[T], int], most: int = SAMPLE_RECORDS) -> list[T]:
    """Takes enough of the first items to judge the rest by."""
    head, characters = [], 0
    for item in islice(items, most):
        head.append(item)
        if (characters := characters + characters_in(item)) > MAX_RECORD_CHARACTERS:
            break
    return head


def glimpse(value: Any) -> str:
    """Short, on one line, and with control characters escaped."""
    if isinstance(value, list):
        return "[" + ", ".join([*map(glimpse, value[:3]), *[f"... {len(value):,} in all"] * (len(value) > 3)]) + "]"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = text if len(text) <= 60 else text[:57] + "..."
    return json.dumps(text, ensure_ascii=False) if isinstance(value, str) else text
