"""Delimited text to rows. Tells a table, whose header and labels are no speech, from plain dialogues."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain, count, islice, takewhile, zip_longest
from typing import Self

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.findings import Reading
from dbert.corpus.readers.quoting import cells_of, whole_rows
from dbert.corpus.readers.text import FLAW, Line
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.values import are_classes, are_ids, filled, is_id, is_label, share

Row = tuple[int, list[str]]  # its first line, and its cells

_new = tuple.__new__  # what `Record(...)` comes to, in half the time

DELIMITERS = "\t,;|"
_ROWS_TO_FIND_A_HEADER_IN = 8  # a title and notes may stand above it
_REMARK = re.compile(r"#\s|sep=.$")
_NAME = re.compile(r"(?:[\w #/()\[\]%-]|[.:](?=\w))+")


@contextmanager
def long_cells() -> Iterator[None]:
    """`csv` has its limit for the whole process, and no argument for it."""
    usual = csv.field_size_limit(MAX_RECORD_CHARACTERS)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


@dataclass(frozen=True)
class Table:
    delimiter: str
    width: int  # of most rows
    first_line: int  # of the rows proper, or of the header
    header: list[str] | None
    has_labels: bool  # a column holds ids, speakers or the like
    is_ragged: bool

    @classmethod
    def of(cls, head: list[Line], delimiter: str, may_have_any_header: bool) -> Self | None:
        """None if the delimiter does not split the lines."""
        rows = _sound_rows(head, delimiter)
        if not rows or share(lambda row: len(row[1]) > 1, rows) < 0.5:
            return None
        width = Counter(len(cells) for _, cells in rows if len(cells) > 1).most_common(1)[0][0]
        titles = list(takewhile(lambda row: len(filled(row[1])) < 2, rows[:_ROWS_TO_FIND_A_HEADER_IN]))
        start = next((i for i, (_, cells) in enumerate(rows[:_ROWS_TO_FIND_A_HEADER_IN]) if _is_header(cells)), None)
        if start is not None and not any(len(filled(cells)) >= width for _, cells in rows[:start]):
            return cls(delimiter, len(rows[start][1]), rows[start][0], rows[start][1], True, is_ragged=False)
        if not (rows := rows[len(titles) :]):
            return None
        (line, first), body = rows[0], [cells for _, cells in rows[1:]]
        if _stands_out(first, body, may_have_any_header):
            return cls(delimiter, len(first), line, first, True, is_ragged=False)
        columns = [filled(column) for column in zip_longest(first, *body)]
        has_labels = any(len(column) >= 0.9 * len(rows) and _are_labels(column) for column in columns)
        return cls(delimiter, width, line, None, has_labels, is_ragged=len(set(columns[0])) == len(columns[0]))

    def records(self, lines: Iterator[Line], reading: Reading) -> Iterator[Record]:
        for number, text in islice(lines, self.first_line - 1):
            if text.strip(DELIMITERS + ' "'):
                reading.findings.leave_out("lines above a table", f"{reading.name}, line {number}, above the table")
        header, width, gaps = self.header, self.width, (0,)
        keys = _keys_of(header) if header else None
        for number, cells in _rows(lines, self.delimiter, width, reading):
            if not (text := "".join(cells)).strip():
                gaps = (gaps[0] + 1,)
            elif cells == header or FLAW in text:  # joined files repeat their header
                continue
            elif len(cells) > width and not self.is_ragged and filled(cells[width:]):
                reading.reject(number, f"it has {len(cells)} cells, and the table has {width} columns")
            else:
                row = dict(zip(keys or map(str, count(1)), cells))  # noqa: B905 - a keyword costs a tenth of the time
                yield _new(Record, (row, number, gaps))


def _rows(lines: Iterator[Line], delimiter: str, width: int | None, reading: Reading | None) -> Iterator[Row]:
    """Of lines that follow one another. A row that is not CSV is rejected; without a reading, it is passed over."""
    if delimiter == "\t":
        yield from ((number, cells_of(text)) for number, text in whole_rows(lines, width, reading))
        return
    first, text = next(lines, (1, ""))
    texts = chain([text + "\n"], (text + "\n" for _, text in lines))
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


def _sound_rows(head: list[Line], delimiter: str) -> list[Row]:
    rows = _rows(((number, "" if _REMARK.match(text) else text) for number, text in head), delimiter, None, None)
    return [(number, cells) for number, cells in rows if filled(cells)]


def _is_header(cells: list[str]) -> bool:
    known = [cell for cell in set(filled(cells)) if names.is_column_name(cell)]
    telling = [cell for cell in known if not names.is_role(cell) and len(cell) > 1]  # "user,hello" is a row
    if len(known) >= 2:
        return bool(telling) or len(known) == len(set(filled(cells)))
    return bool(telling) and len(cells) > 1 and all(map(_may_be_a_name, filled(cells)))


def _may_be_a_name(cell: str) -> bool:
    words = cell.split() if cell.istitle() and len(cell) < 40 else [cell]  # Ground Truth Utterance
    return all(map(is_label, words)) and (not is_id(cell) or bool(re.fullmatch(r"[A-Za-z]{4,}_?\d\d?", cell)))


def _stands_out(first: list[str], body: list[list[str]], by_words_alone: bool) -> bool:
    """A header with unusual names: words, above a column that they do not fit into."""
    if len(body) < 2 or share(lambda cells: len(cells) == len(first), body) < 0.9:
        return False
    cells = filled(first)
    if not all(len(cell) < 40 and _NAME.fullmatch(cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    columns = {cell.strip(): filled(column) for cell, *column in zip(first, *body, strict=False)}
    if any(are_ids(column) and not is_id(cell) for cell, column in columns.items()):
        return True
    are_words = all(is_label(re.sub(r"[./]", "_", cell)) for cell in cells)
    with suppress(StopIteration):
        label, column = next((cell, column) for cell, column in columns.items() if _are_labels(column))
        return are_words and label not in column and not is_id(label)
    return are_words and (by_words_alone or any(re.search(r"\w[_.]\w", cell) for cell in cells))


def _are_labels(column: list[str]) -> bool:
    are_roles = share(lambda cell: len(cell) < 20 and names.is_role(cell), column) == 1
    return len(column) > 1 and (are_ids(column) or are_roles or (are_classes(column) and column[0].isascii()))


def _keys_of(header: list[str]) -> list[str]:
    """A column with no name, or with that of an earlier one, also gets its number."""
    cells = [cell.strip() for cell in header]
    if all(map(str.isdigit, filled(cells))):  # as pandas writes columns that have none
        cells = [""] * len(cells)
    elif all(cells.count(cell) > 1 for cell in cells):  # user, bot, user, bot
        return [f"{cell}{cells[:index].count(cell) + 1}" for index, cell in enumerate(cells)]
    return [cell if cell and cell not in cells[:index] else f"{cell}{index + 1}" for index, cell in enumerate(cells)]
