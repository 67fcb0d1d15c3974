"""Delimited text as records, a row each."""

import csv
from collections.abc import Iterator
from itertools import chain, count, islice

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.quoting import cells_of, whole_rows
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import FLAW, Line
from dbert.corpus.layout import Table
from dbert.corpus.reading import Reading
from dbert.corpus.values import filled

Row = tuple[int, list[str]]  # its first line, and its cells

DELIMITERS = "\t,;|"

csv.field_size_limit(max(csv.field_size_limit(), MAX_RECORD_CHARACTERS))  # it has no such argument for one reader


def read_table(lines: Iterator[Line], table: Table, keeps_empty_cells: bool, reading: Reading) -> Iterator[Record]:
    """In a table of one column, a row of `""` is a record if `keeps_empty_cells`. Otherwise it is an empty row."""
    for number, text in islice(lines, table.first_line - 1):
        if text.strip(DELIMITERS + ' "'):
            reading.statistics.leave_out("lines above a table", f"{reading.name}, line {number}, above the table")
    header, width, gaps = list(table.header), table.width, (0,)
    keys = _keys_of(header) if header else None
    for number, cells in rows_in(lines, table.delimiter, width, reading):
        if not (text := "".join(cells)).strip() and not (keeps_empty_cells and cells and width == 1):
            gaps = (gaps[0] + 1,)
        elif cells == header or FLAW in text:  # joined files repeat their header
            continue
        elif len(cells) > width and not table.is_ragged and filled(cells[width:]):
            reading.reject(number, f"it has {len(cells)} cells, and the table has {width} columns")
        else:
            yield Record(dict(zip(keys or map(str, count(1)), cells, strict=False)), number, gaps)


def rows_in(lines: Iterator[Line], delimiter: str, width: int | None, reading: Reading | None) -> Iterator[Row]:
    """Rejects a row that is not CSV, or passes over it if there is no reading."""
    if delimiter == "\t":
        yield from ((number, cells_of(text)) for number, text in whole_rows(lines, width, reading))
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
            if reading and first + reader.line_num > number + 1:  # skipping it would lose the rows that it swallowed
                raise reading.error(number, f"a quote that opens here is not closed as in CSV ({error})") from error
            if reading:
                reading.reject(number, f"its quotes are not those of CSV ({error})")
            number = first + reader.line_num


def _keys_of(header: list[str]) -> list[str]:
    """A column with no name, or with that of an earlier one, also gets its number."""
    cells = [cell.strip() for cell in header]
    if all(map(str.isdigit, filled(cells))):  # as pandas writes columns that have none
        cells = [""] * len(cells)
    elif all(cells.count(cell) > 1 for cell in cells):  # user, bot, user, bot
        return [f"{cell}{cells[:index].count(cell) + 1}" for index, cell in enumerate(cells)]
    return [cell if cell and cell not in cells[:index] else f"{cell}{index + 1}" for index, cell in enumerate(cells)]
