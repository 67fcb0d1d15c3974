"""Reads plain text that has one turn per line, or one dialogue per line."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.formats.cells import split_at_eou
from dbert.corpus.formats.quoting import cells_of, join_quoted_lines, unquote
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.layout import FileLayout
from dbert.corpus.reading import ReadState

RULE = re.compile(r"\s*([-=*#_])\1{2,}\s*")  # -----


def read_blocks(lines: Iterable[Line], layout: FileLayout, state: ReadState) -> Iterator[Record]:
    """Reads one turn per line, with an empty line between dialogues, as in Weibo."""
    if layout.is_quoted:
        lines = ((number, unquote(text.strip())) for number, text in join_quoted_lines(lines))
    if layout.has_rules:
        lines = ((number, "" if RULE.fullmatch(text) else text) for number, text in lines)
    turns: list[str] = []
    characters, is_valid = 0, True
    for number, line in chain(lines, [(0, "")]):
        if not (text := line.strip()):
            if turns and is_valid:
                yield Record(turns, number - len(turns))
            turns, characters, is_valid = [], 0, True
        elif is_valid:
            turns.append(text)
            characters += len(text)
            is_valid = BAD_BYTE not in text and characters <= MAX_RECORD_CHARACTERS
            if characters > MAX_RECORD_CHARACTERS:
                state.reject(number, f"no empty line has ended this dialogue, and {TOO_LONG}")


def read_rows(lines: Iterable[Line], layout: FileLayout, state: ReadState) -> Iterator[Record]:
    """Reads one dialogue per line, with `__eou__` after each turn (DailyDialog) or tabs between turns (LCCC)."""
    has_tabs = layout.format == "tabs"
    for number, text in join_quoted_lines(((n, text.strip()) for n, text in lines), state=state if has_tabs else None):
        if text and BAD_BYTE not in text:
            yield Record(cells_of(text) if has_tabs else split_at_eou(unquote(text)), number)
