"""Undoes a spreadsheet's quoting of tab-separated text. The `csv` module would also strip a speaker's own quotes."""

import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.text import Line
from dbert.corpus.reading import ReadState

_INSIDE_CELL = re.compile(r'(?:[^"]++|"")*+')  # She said ""no""
_QUOTED_CELL = re.compile(f'"{_INSIDE_CELL.pattern}"')
_CELL = re.compile(rf"(?:^|\t)({_QUOTED_CELL.pattern}(?=\t|\Z)|[^\t]*)")
_NEEDS_QUOTES = re.compile(r'["\t\n]')
# Why?<TAB>"Because, with the cells before it, so that a closing quote is not taken for an opening one
_OPENS_CELL = re.compile(
    rf'(?:{_QUOTED_CELL.pattern}\t|(?!"{_INSIDE_CELL.pattern}\Z)[^\t]*\t)*+"({_INSIDE_CELL.pattern})\Z'
)
_CLOSES_CELL = re.compile(rf'({_INSIDE_CELL.pattern})"(?:\t|\Z)')  # it ends."<TAB>I see.
_SWAP_BARS_AND_TABS = str.maketrans("|\t", "\t|")


def join_quoted_lines(
    lines: Iterable[Line], width: int | None = None, state: ReadState | None = None
) -> Iterator[Line]:
    """Joins the lines that a quoted cell spans.

    An unclosed quote is kept as text. So are two quotes with a tab between them, if both their lines are whole rows.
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
                elif state:
                    quotes = held[0][0], ": the quote that opens here and the one in line ", number
                    parts = f"{state.name}, line ", *quotes, " are read as a speaker's own"
                    state.statistics.warn("stray quotes", *parts)
        yield from held
        if opens := '"' in text and _OPENS_CELL.match(text):
            held, opening, characters = [(number, text)], opens[1], len(text)
        else:
            held = []
            yield number, text
    yield from held


def count_continuation_lines(lines: Iterable[Line]) -> int:
    """Counts the lines, from any point in a file, that `join_quoted_lines` might join to earlier ones."""
    count = characters = 0
    for position, (_, text) in enumerate(lines, 1):
        if (characters := characters + len(text) + 1) > MAX_RECORD_CHARACTERS:
            break
        if '"' in text and not _INSIDE_CELL.fullmatch(text):
            if not _CLOSES_CELL.match(text):
                break
            count, characters = position, 0
    return count


def _is_row(text: str, width: int | None) -> bool:
    return text.count("\t") + 1 == width if width else "\t" in text


def cells_of(row: str) -> list[str]:
    """Splits a row at tabs. Quotes are removed if they surround every cell, or a cell that needs quoting."""
    if '"' not in row:
        return row.split("\t")
    cells = _CELL.findall(row)
    all_quoted = all(_QUOTED_CELL.fullmatch(cell) for cell in cells if cell)
    return [unquote(cell) if all_quoted or _NEEDS_QUOTES.search(cell[1:-1]) else cell for cell in cells]


def bar_separated_rows(
    lines: Iterable[Line], width: int | None, state: ReadState | None
) -> Iterator[tuple[int, list[str]]]:
    """Splits rows at `|`. Such files often have no quoting, so a quote that does not enclose a cell is a speaker's."""
    swapped = ((number, text.translate(_SWAP_BARS_AND_TABS)) for number, text in lines)
    for number, row in join_quoted_lines(swapped, width, state):
        yield number, [unquote(cell.lstrip(" ")).translate(_SWAP_BARS_AND_TABS) for cell in _CELL.findall(row)]


def unquote(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _QUOTED_CELL.fullmatch(cell) else cell
