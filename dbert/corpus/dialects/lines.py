"""What the text dialects share: titles, empty lines, and records that span several lines."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.findings import Reading, head_of
from dbert.corpus.readers.text import FLAW, Line
from dbert.corpus.schema.values import share

Fits = Callable[[str], object]  # whether a line is one of a dialect's

_MOST_TITLE_LINES = 3


def below_title(head: list[str], fits: Fits) -> list[str]:
    """From the first line that fits. Empty if that is further down than a title reaches."""
    texts = [text for line in head if (text := line.strip())]
    return next((texts[start:] for start, text in enumerate(texts[: _MOST_TITLE_LINES + 1]) if fits(text)), [])


def fitting(head: list[str], fits: Fits) -> list[str]:
    """The lines that fit, if nearly all do. The others are then bad records, and no sign of another format."""
    texts = below_title(head, fits)
    is_most = share(fits, texts) >= 0.75 and 2 * len(texts) >= sum(bool(line.strip()) for line in head)
    return list(filter(fits, texts)) if is_most else []


def peek(lines: Iterable[Line]) -> tuple[list[str], Iterator[Line]]:
    """The first texts, and all the lines."""
    rest = iter(lines)
    head = head_of(rest, lambda line: len(line[1]))
    return [text for _, text in head], chain(head, rest)


def without_title(lines: Iterable[Line], fits: Fits, reading: Reading) -> Iterator[Line]:
    """Also without the spaces and tabs that end a line."""
    rest = ((number, text.rstrip()) for number, text in lines)
    for number, text in islice((line for line in rest if line[1]), _MOST_TITLE_LINES):
        if fits(text.lstrip()) or FLAW in text:
            return chain([(number, text)], rest)
        reading.findings.leave_out("title lines", f"{reading.name}, line {number}, as a title")
    return rest


def filled_lines(lines: Iterable[Line], fits: Fits, reading: Reading) -> Iterator[Line]:
    return ((number, text.lstrip()) for number, text in without_title(lines, fits, reading) if text)


def groups(lines: Iterable[Line], is_break: Callable[[str, str], object], reading: Reading) -> Iterator[list[Line]]:
    """The lines of each sound record. `is_break` is asked of each line's text and the next one's."""
    group: list[Line] = []
    before, characters, is_sound = "", 0, True
    for number, text in lines:
        if group and is_break(before, text):
            if is_sound:
                yield group
            group, characters, is_sound = [], 0, True
        before = text
        if is_sound:
            group.append((number, text))
            characters += len(text) + 1
            if characters > MAX_RECORD_CHARACTERS + 1:
                reading.reject(group[0][0], TOO_LONG)
            is_sound = FLAW not in text and characters <= MAX_RECORD_CHARACTERS + 1
    if group and is_sound:
        yield group
