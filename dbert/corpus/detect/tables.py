"""Tells a table, whose header and metadata columns are not speech, from plain dialogues."""

import re
from collections import Counter
from itertools import takewhile, zip_longest

from dbert.corpus import names
from dbert.corpus.formats.tables import rows_in
from dbert.corpus.formats.text import Line
from dbert.corpus.layout import TableShape
from dbert.corpus.values import are_classes, are_ids, fraction, is_bare_word, is_id, non_empty
from dbert.messages.roles import is_role

_ROWS_TO_FIND_A_HEADER_IN = 8  # a title and notes may stand above it
_REMARK = re.compile(r"#\s|sep=.$")
_NAME = re.compile(r"(?:[\w #/()\[\]%-]|[.:](?=\w))+")


def table_with_delimiter(delimiter: str, head: list[Line], may_have_any_header: bool) -> tuple[TableShape, bool] | None:
    """Returns the table that a delimiter gives, if any, and whether it has a header or a column of ids or roles."""
    lines = ((number, "" if _REMARK.match(text) else text) for number, text in head)
    rows = [(number, cells) for number, cells in rows_in(lines, delimiter, None, None) if non_empty(cells)]
    if not rows or fraction(lambda row: len(row[1]) > 1, rows) < 0.5:
        return None
    width = Counter(len(cells) for _, cells in rows if len(cells) > 1).most_common(1)[0][0]
    for line, cells in (top := rows[:_ROWS_TO_FIND_A_HEADER_IN]):
        if _is_header(cells):
            return TableShape(delimiter, len(cells), line, tuple(cells)), True
        if len(non_empty(cells)) >= width:
            break
    if not (rows := rows[len(list(takewhile(lambda row: len(non_empty(row[1])) < 2, top))) :]):
        return None
    (line, first), body = rows[0], [cells for _, cells in rows[1:]]
    if _is_unusual_header(first, body, may_have_any_header):
        return TableShape(delimiter, len(first), line, tuple(first)), True
    columns = [non_empty(column) for column in zip_longest(first, *body)]
    has_metadata = any(len(column) >= 0.9 * len(rows) and is_metadata_column(column) for column in columns)
    return TableShape(delimiter, width, line, is_ragged=len(set(columns[0])) == len(columns[0])), has_metadata


def _is_header(cells: list[str]) -> bool:
    known = [cell for cell in set(non_empty(cells)) if names.is_column_name(cell)]
    distinctive = [cell for cell in known if not is_role(cell) and len(cell) > 1]  # "user,hello" is a row
    if len(known) >= 2:
        return bool(distinctive) or len(known) == len(set(non_empty(cells)))
    return bool(distinctive) and len(cells) > 1 and all(map(_may_be_a_name, non_empty(cells)))


def _may_be_a_name(cell: str) -> bool:
    words = cell.split() if cell.istitle() and len(cell) < 40 else [cell]  # Ground Truth Utterance
    return all(map(is_bare_word, words)) and (not is_id(cell) or bool(re.fullmatch(r"[A-Za-z]{4,}_?\d\d?", cell)))


def _is_unusual_header(first: list[str], body: list[list[str]], by_words_alone: bool) -> bool:
    """Tells whether the first row is a header of unknown names: words that do not fit the columns below them."""
    if len(body) < 2 or fraction(lambda cells: len(cells) == len(first), body) < 0.9:
        return False
    cells = non_empty(first)
    if not all(len(cell) < 40 and _NAME.fullmatch(cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    columns = {cell.strip(): non_empty(column) for cell, *column in zip(first, *body, strict=False)}
    if any(are_ids(column) and not is_id(cell) for cell, column in columns.items()):
        return True
    are_words = all(is_bare_word(re.sub(r"[./]", "_", cell)) for cell in cells)
    for label, column in columns.items():
        if is_metadata_column(column):
            return are_words and label not in column and not is_id(label)
    return are_words and (by_words_alone or any(re.search(r"\w[_.]\w", cell) for cell in cells))


def is_metadata_column(column: list[str]) -> bool:
    are_roles = fraction(lambda cell: len(cell) < 20 and is_role(cell), column) == 1
    return len(column) > 1 and (are_ids(column) or are_roles or (are_classes(column) and column[0].isascii()))
