"""Plain text: a turn a line, or a dialogue a line."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from dbert.corpus.apply.cells import split_at_eou
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.findings import Reading
from dbert.corpus.readers.quoting import cells_of, unquoted, whole_rows
from dbert.corpus.readers.text import FLAW, Line
from dbert.corpus.records import Record

RULE = re.compile(r"\s*([-=*#_])\1{2,}\s*")  # -----


def read_blocks(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    """Weibo's: a turn a line, and an empty line between dialogues."""
    turns: list[str] = []
    characters, is_sound = 0, True
    for number, line in chain(lines, [(0, "")]):
        if not (text := line.strip()):
            if turns and is_sound:
                yield Record(turns, number - len(turns))
            turns, characters, is_sound = [], 0, True
        elif is_sound:
            turns.append(text)
            characters += len(text)
            is_sound = FLAW not in text and characters <= MAX_RECORD_CHARACTERS
            if characters > MAX_RECORD_CHARACTERS:
                reading.reject(number, f"no empty line has ended this dialogue in {MAX_RECORD_CHARACTERS:,} characters")


def with_rules_as_gaps(lines: Iterable[Line]) -> Iterator[Line]:
    return ((number, "" if RULE.fullmatch(text) else text) for number, text in lines)


def without_quoting(lines: Iterable[Line]) -> Iterator[Line]:
    """Of a spreadsheet with one column."""
    return ((number, unquoted(text.strip())) for number, text in whole_rows(lines))


def read_eou(lines: Iterable[Line]) -> Iterator[Record]:
    """DailyDialog's: a dialogue a line, and `__eou__` after each turn."""
    return _a_dialogue_a_row(lines, lambda row: split_at_eou(unquoted(row)))


def read_tabs(lines: Iterable[Line], reading: Reading) -> Iterator[Record]:
    """LCCC's: a dialogue a line, and a tab between turns."""
    return _a_dialogue_a_row(lines, cells_of, reading)


def _a_dialogue_a_row(
    lines: Iterable[Line], split: Callable[[str], list[str]], reading: Reading | None = None
) -> Iterator[Record]:
    rows = whole_rows(((number, text.strip()) for number, text in lines), reading=reading)
    return (Record(split(text), number) for number, text in rows if text and FLAW not in text)
