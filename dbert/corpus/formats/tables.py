"""Reads CSV and TSV, with one record for each row."""

import csv
from collections.abc import Iterator
from itertools import chain, count, islice

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.quoting import bar_separated_rows, cells_of, join_quoted_lines
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.layout import TableShape
from dbert.corpus.reading import ReadState
from dbert.corpus.values import non_empty

Row = tuple[int, list[str]]  # its first line, and its cells

DELIMITERS = "\t,;|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))  # it has no such argument for one reader


def read_table(lines: Iterator[Line], table: TableShape, keeps_empty_cells: bool, state: ReadState) -> Iterator[Record]:
    """Yields a record for each row. In a table of one column, `""` is a record only if `keeps_empty_cells`."""
    for number, text in islice(lines, table.first_line - 1):
        if text.strip(DELIMITERS + ' "'):
            state.statistics.leave_out("lines above a table", f"{state.name}, line {number}, above the table")
    header, width, gaps = list(table.header), table.width, (0,)
    keys = _column_keys(header) if header else None
    for number, cells in rows_in(lines, table.delimiter, width, state):
        if not (text := "".join(cells)).strip() and not (keeps_empty_cells and cells and width == 1):
            gaps = (gaps[0] + 1,)
        elif cells == header or BAD_BYTE in text:  # joined files repeat their header
            continue
        elif len(cells) > width and not table.is_ragged and non_empty(cells[width:]):
            state.reject(number, f"it has {len(cells)} cells, and the table has {width} columns")
        else:
            yield Record(dict(zip(keys or map(str, count(1)), cells, strict=False)), number, gaps)


def rows_in(lines: Iterator[Line], delimiter: str, width: int | None, state: ReadState | None) -> Iterator[Row]:
    """Yields each row's line number and cells. A row that is not CSV is rejected, or skipped if `state` is None."""
    if delimiter == "\t":
        yield from ((number, cells_of(text)) for number, text in join_quoted_lines(lines, width, state))
        return
    if delimiter == "|":
        yield from bar_separated_rows(lines, width, state)
        return
    first, text = next(lines, (1, ""))
    texts = (text + "\n" for _, text in chain([(first, text)], lines))
    reader, number = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True), first
    while True:
        try:
            for cells in reader:
                yield number, cells
                number = first + reader.line_num
            return
        except csv.Error as error:
            if state and first + reader.line_num > number + 1:  # skipping it would lose the rows that it swallowed
                raise state.error(number, f"a quote that opens here is not closed as in CSV ({error})") from error
            if state:
                state.reject(number, f"its quotes are not those of CSV ({error})")
            number = first + reader.line_num


def _column_keys(header: list[str]) -> list[str]:
    """Returns a key for each column. A column with no name, or with an earlier column's name, gets its number too."""
    cells = [cell.strip() for cell in header]
    if all(map(str.isdigit, non_empty(cells))):  # as pandas writes columns that have none
        cells = [""] * len(cells)
    elif all(cells.count(cell) > 1 for cell in cells):  # user, bot, user, bot
        return [f"{cell}{cells[:index].count(cell) + 1}" for index, cell in enumerate(cells)]
    return [cell if cell and cell not in cells[:index] else f"{cell}{index + 1}" for index, cell in enumerate(cells)]
