"""Defines a dialect, the convention of a well-known corpus or chat export, and helpers for dialects of text."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction

T = TypeVar("T")  # a line of text, or a row of JSON or of a table
LineTest = Callable[[str], object]  # tells whether a line has a dialect's form

_MAX_TITLE_LINES = 3


@dataclass(frozen=True)
class Dialect(Generic[T]):
    """Holds the functions that recognise and read one dialect."""

    recognises: Callable[[list[T]], object]  # gets the first lines or rows, and returns a truth value
    records: Callable[..., Iterator[Record]]  # gets all lines or records, the file's state, and the variant's items
    layout: Mapping[str, Any] = field(default_factory=dict)  # flags for its records, which a user's flags override
    variant: Callable[[list[T]], tuple[str, ...]] = lambda head: ()  # finds the file's options from its first items
    is_stateless: bool = False  # it reads each record without regard to the others, so a file may be read in pieces


def below_title(head: list[str], fits: LineTest) -> list[str]:
    """Returns the lines from the first that `fits`, or none if more lines precede it than a title would have."""
    texts = [text for line in head if (text := line.strip())]
    return next((texts[start:] for start, text in enumerate(texts[: _MAX_TITLE_LINES + 1]) if fits(text)), [])


def fitting_lines(head: list[str], fits: LineTest) -> list[str]:
    """Returns the lines that fit if nearly all do. The others are then bad records, and no sign of another format."""
    texts = below_title(head, fits)
    is_most = fraction(fits, texts) >= 0.75 and 2 * len(texts) >= sum(bool(line.strip()) for line in head)
    return list(filter(fits, texts)) if is_most else []


def without_title(lines: Iterable[Line], fits: LineTest, state: ReadState) -> Iterator[Line]:
    """Drops the title lines before the first line that `fits`, and strips the whitespace that ends each line."""
    rest = ((number, text.rstrip()) for number, text in lines)
    for number, text in islice((line for line in rest if line[1]), _MAX_TITLE_LINES):
        if fits(text.lstrip()) or BAD_BYTE in text:
            return chain([(number, text)], rest)
        state.statistics.leave_out("title lines", f"{state.name}, line {number}, as a title")
    return rest


def content_lines(lines: Iterable[Line], fits: LineTest, state: ReadState) -> Iterator[Line]:
    return ((number, text.lstrip()) for number, text in without_title(lines, fits, state) if text)


def group_lines(
    lines: Iterable[Line], is_break: Callable[[str, str], object], state: ReadState
) -> Iterator[list[Line]]:
    """Yields the lines of each valid record. A record starts wherever `is_break(previous line, line)` is true."""
    group: list[Line] = []
    before, characters, is_valid = "", 0, True
    for number, text in lines:
        if group and is_break(before, text):
            if is_valid:
                yield group
            group, characters, is_valid = [], 0, True
        before = text
        if is_valid:
            group.append((number, text))
            characters += len(text) + 1
            if characters > MAX_RECORD_CHARACTERS + 1:
                state.reject(group[0][0], TOO_LONG)
            is_valid = BAD_BYTE not in text and characters <= MAX_RECORD_CHARACTERS + 1
    if group and is_valid:
        yield group


def chat_records(messages: Iterable[tuple[int, str | None, str]]) -> Iterator[Record]:
    """Joins (line, speaker, text) messages into one record, or into several if one would pass the size limit."""
    turns: list[dict[str, str | None]] = []
    first_line, characters = 0, 0
    for number, speaker, text in messages:
        if turns and characters + len(text) > MAX_RECORD_CHARACTERS:
            yield Record({"turns": turns}, first_line)
            turns, characters = [], 0
        first_line, characters = first_line if turns else number, characters + len(text)
        turns.append({"speaker": speaker, "text": text})
    if turns:
        yield Record({"turns": turns}, first_line)
