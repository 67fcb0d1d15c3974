"""Plain text: a turn a line, or a dialogue a line."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.formats.cells import split_at_eou
from dbert.corpus.formats.quoting import cells_of, unquoted, whole_rows
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import FLAW, Line
from dbert.corpus.layout import FileLayout
from dbert.corpus.reading import Reading

RULE = re.compile(r"\s*([-=*#_])\1{2,}\s*")  # -----


def read_blocks(lines: Iterable[Line], layout: FileLayout, reading: Reading) -> Iterator[Record]:
    """Weibo has a turn a line, and an empty line between dialogues."""
    if layout.is_quoted:
        lines = ((number, unquoted(text.strip())) for number, text in whole_rows(lines))
    if layout.has_rules:
        lines = ((number, "" if RULE.fullmatch(text) else text) for number, text in lines)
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
                reading.reject(number, f"no empty line has ended this dialogue, and {TOO_LONG}")


def read_rows(lines: Iterable[Line], layout: FileLayout, reading: Reading) -> Iterator[Record]:
    """A line is a dialogue. DailyDialog has `__eou__` after each turn, and LCCC a tab between them."""
    has_tabs = layout.format == "tabs"
    for number, text in whole_rows(((n, text.strip()) for n, text in lines), reading=reading if has_tabs else None):
        if text and FLAW not in text:
            yield Record(cells_of(text) if has_tabs else split_at_eou(unquoted(text)), number)
