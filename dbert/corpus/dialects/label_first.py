"""Reads response selection corpora (Ubuntu, Douban, E-commerce), whose lines have a label of 0 or 1 and then turns."""

import csv
import re
from collections.abc import Iterable, Iterator

from dbert.corpus.dialects.dialect import Dialect, below_title, group_lines, without_title
from dbert.corpus.formats.quoting import cells_of, join_quoted_lines
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import BAD_BYTE, Line
from dbert.corpus.reading import ReadState
from dbert.corpus.values import are_names, are_speech, fraction, non_empty
from dbert.messages.roles import is_role

LABELS = {"0": 0, "0.0": 0, "false": 0, "1": 1, "1.0": 1, "true": 1}
_START = re.compile(r' *"?(?:[01](?:\.0)?|true|false)"? *([\t,;])', re.IGNORECASE)


def _parse_rows(lines: Iterable[Line], delimiter: str, state: ReadState) -> Iterator[tuple[int, list[str]]]:
    if delimiter == "\t":
        rows = join_quoted_lines(lines, state=state)
        yield from ((number, cells_of(row)) for number, row in rows if BAD_BYTE not in row)
        return
    for group in group_lines(lines, lambda _, line: _START.match(line), state):
        reader, number = csv.reader((line + "\n" for _, line in group), delimiter=delimiter, strict=True), group[0][0]
        try:
            for cells in reader:
                yield number, cells
                number = group[0][0] + reader.line_num
        except csv.Error as error:
            state.reject(number, f"its quotes are not those of CSV ({error})")


def _are_turns(column: list[str]) -> bool:
    return are_speech(column) and not are_names(column) and not all(map(is_role, column))


def _find_delimiter(head: list[str]) -> str:
    return next((start[1] for start in map(_START.match, head) if start), "\t")


def _looks_like_label_first(head: list[str]) -> bool:
    head = [line for line in non_empty(head) if line.strip(",;")]
    lines = below_title(head, _START.match)
    if fraction(_START.match, lines) < 0.6 or any("__eou__" in line.lower() for line in lines):
        return False
    delimiter = _find_delimiter(lines)
    rows = [cells_of(line) if delimiter == "\t" else next(csv.reader([line], delimiter=delimiter)) for line in head]
    titles, rows = rows[: -len(lines)], [row for row in rows[-len(lines) :] if row[0].strip('" ').lower() in LABELS]
    has_header = any(len(non_empty(row)) > 2 and not row[1].startswith(" ") for row in titles)
    is_prose = delimiter != "\t" and fraction(lambda row: any(c[:1] == " " for c in row[1:] if c.strip()), rows) > 0.1
    is_numbered = any(re.match(r'"?[2-9]\d*"?[\t,;]', line) for line in lines)
    dialogues = [turns for row in rows if len(turns := non_empty(row[1:])) > 1]
    if has_header or is_prose or is_numbered or len(dialogues) < 0.75 * len(rows) or not dialogues:
        return False
    return all(_are_turns([turns[index] for turns in dialogues]) for index in (0, 1, -1))


def _read_records(lines: Iterable[Line], state: ReadState, delimiter: str) -> Iterator[Record]:
    for number, cells in _parse_rows(without_title(lines, _START.match, state), delimiter, state):
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and (label := LABELS.get(cells[0].strip('" ').lower())) is not None:
            yield Record({"label": label, "turns": cells[1:]}, number)
        elif cells:
            state.reject(number, "it does not start with a label of 0 or 1, as the first lines do")


DIALECT = Dialect(_looks_like_label_first, _read_records, variant=lambda head: (_find_delimiter(head),))
