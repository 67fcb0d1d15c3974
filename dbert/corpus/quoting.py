"""Undoes a spreadsheet's quoting. Not by `csv`, which would also take the quotes that a speaker typed."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from dbert.corpus.lines import MAX_DIALOGUE_CHARACTERS, Line

_QUOTED_CELL = re.compile(r'"(?:[^"]|"")*+"')  # "She said ""no"""
_CELL = re.compile(rf"(?:^|\t)({_QUOTED_CELL.pattern}(?=\t|\Z)|[^\t]*)")
_NEEDS_QUOTES = re.compile(r'["\t\n]')
# The lines of a cell that has several. Without tabs, so that stray quotes cannot join two rows.
_INSIDE_CELL = re.compile(r'(?:[^"\t]|"")*+')  # and so
_OPENS_CELL = re.compile(rf'(?:^|\t)"{_INSIDE_CELL.pattern}\Z')  # Why?<TAB>"Because
_CLOSES_CELL = re.compile(rf'{_INSIDE_CELL.pattern}"(?:\t|\Z)')  # it ends."<TAB>I see.


def whole_rows(lines: Iterable[Line]) -> Iterator[Line]:
    """Joins the lines that a quoted cell spans. A quote that nothing closes is a speaker's."""
    held: list[Line] = []
    characters = 0
    for line in lines:
        characters += len(line.text) + 1
        if held and characters <= MAX_DIALOGUE_CHARACTERS:
            if _INSIDE_CELL.fullmatch(line.text):
                held.append(line)
                continue
            if _CLOSES_CELL.match(line.text):
                line, held = replace(held[0], text="\n".join(part.text for part in [*held, line])), []
        yield from held
        if _OPENS_CELL.search(line.text):
            held, characters = [line], len(line.text)
        else:
            held = []
            yield line
    yield from held


def cells_of(row: str) -> list[str]:
    """Split at tabs. Quotes are a spreadsheet's if they are around every cell, or around one that needs them."""
    if '"' not in row:
        return row.split("\t")
    cells = _CELL.findall(row)
    all_quoted = all(_QUOTED_CELL.fullmatch(cell) for cell in cells if cell)
    return [
        unquoted(cell) if _QUOTED_CELL.fullmatch(cell) and (all_quoted or _NEEDS_QUOTES.search(cell[1:-1])) else cell
        for cell in cells
    ]


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
