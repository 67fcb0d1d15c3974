"""What the text dialects share: titles, empty lines, and records that span several lines."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import FLAW, Line
from dbert.corpus.reading import Reading
from dbert.corpus.values import share

Fits = Callable[[str], object]  # whether a line is one of a dialect's

_MOST_TITLE_LINES = 3


def below_title(head: list[str], fits: Fits) -> list[str]:
    """Gives the lines from the first that fits, or none if that is further down than a title reaches."""
    texts = [text for line in head if (text := line.strip())]
    return next((texts[start:] for start, text in enumerate(texts[: _MOST_TITLE_LINES + 1]) if fits(text)), [])


def fitting(head: list[str], fits: Fits) -> list[str]:
    """Gives the lines that fit, if nearly all do. The others are then bad records, and no sign of another format."""
    texts = below_title(head, fits)
    is_most = share(fits, texts) >= 0.75 and 2 * len(texts) >= sum(bool(line.strip()) for line in head)
    return list(filter(fits, texts)) if is_most else []


def without_title(lines: Iterable[Line], fits: Fits, reading: Reading) -> Iterator[Line]:
    """Also strips the spaces and tabs that end a line."""
    rest = ((number, text.rstrip()) for number, text in lines)
    for number, text in islice((line for line in rest if line[1]), _MOST_TITLE_LINES):
        if fits(text.lstrip()) or FLAW in text:
            return chain([(number, text)], rest)
        reading.statistics.leave_out("title lines", f"{reading.name}, line {number}, as a title")
    return rest


def filled_lines(lines: Iterable[Line], fits: Fits, reading: Reading) -> Iterator[Line]:
    return ((number, text.lstrip()) for number, text in without_title(lines, fits, reading) if text)


def groups(lines: Iterable[Line], is_break: Callable[[str, str], object], reading: Reading) -> Iterator[list[Line]]:
    """Yields the lines of each sound record. `is_break` is asked of each line's text and the next one's."""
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


def one_chat(messages: Iterable[tuple[int, str | None, str]]) -> Iterator[Record]:
    """Makes one dialogue of messages, each with its line and speaker. It is cut where it would outgrow a record."""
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
