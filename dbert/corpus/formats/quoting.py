"""Undoes a spreadsheet's quoting of tab-separated text. Not by `csv`, which would also take a speaker's own quotes."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import Reading

_INSIDE_CELL = re.compile(r'(?:[^"]++|"")*+')  # She said ""no""
_QUOTED_CELL = re.compile(f'"{_INSIDE_CELL.pattern}"')
_CELL = re.compile(rf"(?:^|\t)({_QUOTED_CELL.pattern}(?=\t|\Z)|[^\t]*)")
_NEEDS_QUOTES = re.compile(r'["\t\n]')
# Why?<TAB>"Because, with the cells before it, so that a closing quote is not taken for an opening one
_OPENS_CELL = re.compile(
    rf'(?:{_QUOTED_CELL.pattern}\t|(?!"{_INSIDE_CELL.pattern}\Z)[^\t]*\t)*+"({_INSIDE_CELL.pattern})\Z'
)
_CLOSES_CELL = re.compile(rf'({_INSIDE_CELL.pattern})"(?:\t|\Z)')  # it ends."<TAB>I see.


def whole_rows(lines: Iterable[Line], width: int | None = None, reading: Reading | None = None) -> Iterator[Line]:
    """Joins the lines that a quoted cell spans.

    A quote that nothing closes is a speaker's. So are two quotes with a tab between them, in lines that are rows.
    """
    held: list[Line] = []
    opening, characters = "", 0
    for number, text in lines:
        characters += len(text) + 1
        if held and characters <= MAX_RECORD_CHARACTERS:
            if _INSIDE_CELL.fullmatch(text):
                held.append((number, text))
                continue
            if closing := _CLOSES_CELL.match(text):
                texts = [text for _, text in held]
                has_tab = any("\t" in part for part in (opening, *texts[1:], closing[1]))
                if not (has_tab and _is_row(texts[0], width) and _is_row(text, width)):
                    number, text, held = held[0][0], "\n".join([*texts, text]), []
                elif reading:
                    quotes = held[0][0], ": the quote that opens here and the one in line ", number
                    reading.statistics.warn(
                        "stray quotes", f"{reading.name}, line ", *quotes, " are read as a speaker's own"
                    )
        yield from held
        if opens := '"' in text and _OPENS_CELL.match(text):
            held, opening, characters = [(number, text)], opens[1], len(text)
        else:
            held = []
            yield number, text
    yield from held


def lines_of_earlier_rows(lines: Iterable[Line]) -> int:
    """Counts the lines, from anywhere in a file, that `whole_rows` might join to those before them."""
    count = characters = 0
    for place, (_, text) in enumerate(lines, 1):
        if (characters := characters + len(text) + 1) > MAX_RECORD_CHARACTERS:
            break
        if '"' in text and not _INSIDE_CELL.fullmatch(text):
            if not _CLOSES_CELL.match(text):
                break
            count, characters = place, 0
    return count


def _is_row(text: str, width: int | None) -> bool:
    return text.count("\t") + 1 == width if width else "\t" in text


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
