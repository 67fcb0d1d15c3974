"""What reading has found and left out, and the ways in which it stops."""

import json
import logging
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeVar

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, Transcript
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_MOST_NAMED = 8
_HEAD_ITEMS = 200


class NoDialogues(UserError):
    """The file holds something else. In a folder or an archive, it is passed over."""


class BadRecord(Exception):
    """What is wrong with a record, for the reader that knows its line."""


@dataclass
class Layout:
    """The files that were read in one way."""

    first_file: str
    examples: list[Transcript]
    files: int = 0
    dialogues: int = 0
    turns: int = 0


@dataclass
class Findings:
    layouts: dict[str, Layout] = field(default_factory=dict)
    dropped: Counter[str] = field(default_factory=Counter)
    _warnings: Counter[str] = field(default_factory=Counter)

    def leave_out(self, kind: str, which: str) -> None:
        self.dropped[kind] += 1
        self.warn(kind, f"left out: {which}")

    def warn(self, kind: str, message: str) -> None:
        """Of the first few of each kind."""
        self._warnings[kind] += 1
        if self._warnings[kind] <= _MOST_NAMED:
            logger.warning("%s", message)


@dataclass
class Reading:
    """One file, being read."""

    name: str
    settings: ReadSettings
    findings: Findings
    as_contexts: bool = False  # to be answered, so they need no reply
    format: str = ""
    layout: list[str] = field(default_factory=list)  # in words; each stage of reading adds what it has found

    @property
    def is_delimited(self) -> bool:
        return self.format in ("csv", "tsv")

    def error(self, line: int, problem: str) -> UserError:
        return UserError(f"{self.name}, {'row' if self.format == 'parquet' else 'line'} {line}: {problem}")

    def reject(self, line: int, problem: object) -> None:
        """Stops at a bad record, unless the user has asked to skip those."""
        if not self.settings.skip_bad_records:
            raise self.error(line, f"{problem}; mend it, or leave such records out with --skip_bad_records")
        self.findings.leave_out("bad records", str(self.error(line, str(problem))))

    def ambiguity(self, readings: dict[str, Any]) -> UserError:
        """`readings` has what each choice of flags would give."""
        choices = "; or ".join(f"with {flags}, as {glimpse(result)}" for flags, result in readings.items())
        return UserError(f"{self.name} can be read in more than one way, so choose: {choices}")


def head_of(items: Iterator[T], characters_in: Callable[[T], int]) -> list[T]:
    """Takes enough of the first items to judge the rest by."""
    head, characters = [], 0
    for item in islice(items, _HEAD_ITEMS):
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
