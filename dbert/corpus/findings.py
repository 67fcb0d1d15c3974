"""What reading has found and left out, and the ways in which it stops."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, Transcript
from dbert.corpus.layout import Layout
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")
Words = tuple[str | int, ...]  # of a warning, where a number is that of a line

SAMPLE_RECORDS = 200
_MOST_NAMED = 8
_EXAMPLE_TURNS, _EXAMPLE_CHARACTERS = 8, 200


class NoDialogues(UserError):
    """The file holds something else. In a folder or an archive, it is passed over."""


class Inseparable(UserError):
    """What a part of a corpus holds, that it cannot be read without the other parts."""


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

    def check(self, layout: Layout, as_contexts: bool = False) -> None:
        """Of one file."""
        if self.turns <= self.dialogues * (not as_contexts) and not (layout.where or layout.weight_column):
            raise NoDialogues(f"{self.first_file}, read with {layout}, has no dialogue of two turns or more")


@dataclass
class Findings:
    layouts: dict[str, Tally] = field(default_factory=dict)  # by their flags
    dropped: Counter[str] = field(default_factory=Counter)
    is_quiet: bool = False
    notices: dict[str, list[Words]] = field(default_factory=dict)  # the first few warnings of each kind

    def leave_out(self, kind: str, *which: str | int) -> None:
        self.dropped[kind] += 1
        self.warn(kind, "left out: ", *which)

    def warn(self, kind: str, *words: str | int) -> None:
        if len(earlier := self.notices.setdefault(kind, [])) < _MOST_NAMED:
            earlier.append(words)
            if not self.is_quiet:
                logger.warning("%s", "".join(map(str, words)))

    def count(self, flags: str, more: Tally) -> None:
        tally = self.layouts.setdefault(flags, Tally(more.first_file, more.examples))
        tally.files += more.files
        tally.dialogues += more.dialogues
        tally.turns += more.turns

    def add(self, later: "Findings", lines_before: int) -> None:
        for flags, tally in later.layouts.items():
            self.count(flags, tally)
        self.dropped.update(later.dropped)
        for kind, notices in later.notices.items():
            for words in notices:
                self.warn(kind, *(word + lines_before if isinstance(word, int) else word for word in words))


@dataclass
class Reading:
    """One file, being read."""

    name: str
    settings: ReadSettings
    findings: Findings
    as_contexts: bool = False  # to be answered, so they need no reply
    needs_labels: bool = False  # otherwise, a label column is only kept from being taken for anything else
    unit: str = "line"
    is_chosen: bool = True  # by the user, and not just found in a folder or an archive
    lines_before: Callable[[], int] = lambda: 0  # in a piece of a file; it takes a pass, so only an error asks

    def trial(self) -> "Reading":
        """For a sample: it stops at no bad record, and tells the user nothing."""
        return replace(self, settings=replace(self.settings, skip_bad_records=True), findings=Findings(is_quiet=True))

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {self.unit} {self.lines_before() + line}: {problem}")

    def reject(self, line: int, problem: object) -> None:
        """Stops at a bad record, unless the user has asked to skip those."""
        if not self.settings.skip_bad_records:
            raise self.error(line, f"{problem}; mend it, or leave such records out with --skip_bad_records")
        self.findings.leave_out("bad records", f"{self.name}, {self.unit} ", line, f": {problem}")


def head_of(items: Iterator[T], characters_in: Callable[[T], int], most: int = SAMPLE_RECORDS) -> list[T]:
    """Takes enough of the first items to judge the rest by."""
    head, characters = [], 0
    for item in islice(items, most):
        head.append(item)
        if (characters := characters + characters_in(item)) > MAX_RECORD_CHARACTERS:
            break
    return head


def example_of(transcript: Transcript) -> Transcript:
    """Enough of it for the report."""

    def starts(texts: list[str]) -> list[str]:
        return [encodable(text.strip()[:_EXAMPLE_CHARACTERS]) for text in texts[:_EXAMPLE_TURNS]]

    return Transcript(starts(transcript.turns), transcript.speakers and starts(transcript.speakers))


def encodable(text: str) -> str:
    """JSON cannot hold a lone surrogate, which a file's name may have."""
    return text.encode(errors="backslashreplace").decode()


def glimpse(value: Any) -> str:
    """Short, on one line, and with control characters escaped."""
    if isinstance(value, list):
        return "[" + ", ".join([*map(glimpse, value[:3]), *[f"... {len(value):,} in all"] * (len(value) > 3)]) + "]"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = text if len(text) <= 60 else text[:57] + "..."
    return json.dumps(text, ensure_ascii=False) if isinstance(value, str) else text
