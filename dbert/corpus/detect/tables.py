"""Tells a table, whose header and labels are no speech, from plain dialogues."""

import re
from collections import Counter
from itertools import takewhile, zip_longest

from dbert.corpus import names
from dbert.corpus.formats.tables import rows_in
from dbert.corpus.formats.text import Line
from dbert.corpus.layout import Table
from dbert.corpus.values import are_classes, are_ids, filled, is_id, is_label, share
from dbert.messages.roles import is_role

_ROWS_TO_FIND_A_HEADER_IN = 8  # a title and notes may stand above it
_REMARK = re.compile(r"#\s|sep=.$")
_NAME = re.compile(r"(?:[\w #/()\[\]%-]|[.:](?=\w))+")


def split_by(delimiter: str, head: list[Line], may_have_any_header: bool) -> tuple[Table, bool] | None:
    """Gives the table, if the delimiter splits the lines, and whether a column holds ids, speakers or the like."""
    lines = ((number, "" if _REMARK.match(text) else text) for number, text in head)
    rows = [(number, cells) for number, cells in rows_in(lines, delimiter, None, None) if filled(cells)]
    if not rows or share(lambda row: len(row[1]) > 1, rows) < 0.5:
        return None
    width = Counter(len(cells) for _, cells in rows if len(cells) > 1).most_common(1)[0][0]
    for line, cells in (top := rows[:_ROWS_TO_FIND_A_HEADER_IN]):
        if _is_header(cells):
            return Table(delimiter, len(cells), line, tuple(cells)), True
        if len(filled(cells)) >= width:
            break
    if not (rows := rows[len(list(takewhile(lambda row: len(filled(row[1])) < 2, top))) :]):
        return None
    (line, first), body = rows[0], [cells for _, cells in rows[1:]]
    if _stands_out(first, body, may_have_any_header):
        return Table(delimiter, len(first), line, tuple(first)), True
    columns = [filled(column) for column in zip_longest(first, *body)]
    has_labels = any(len(column) >= 0.9 * len(rows) and are_labels(column) for column in columns)
    return Table(delimiter, width, line, is_ragged=len(set(columns[0])) == len(columns[0])), has_labels


def _is_header(cells: list[str]) -> bool:
    known = [cell for cell in set(filled(cells)) if names.is_column_name(cell)]
    telling = [cell for cell in known if not is_role(cell) and len(cell) > 1]  # "user,hello" is a row
    if len(known) >= 2:
        return bool(telling) or len(known) == len(set(filled(cells)))
    return bool(telling) and len(cells) > 1 and all(map(_may_be_a_name, filled(cells)))


def _may_be_a_name(cell: str) -> bool:
    words = cell.split() if cell.istitle() and len(cell) < 40 else [cell]  # Ground Truth Utterance
    return all(map(is_label, words)) and (not is_id(cell) or bool(re.fullmatch(r"[A-Za-z]{4,}_?\d\d?", cell)))


def _stands_out(first: list[str], body: list[list[str]], by_words_alone: bool) -> bool:
    """Finds a header with unusual names: words, above a column that they do not fit into."""
    if len(body) < 2 or share(lambda cells: len(cells) == len(first), body) < 0.9:
        return False
    cells = filled(first)
    if not all(len(cell) < 40 and _NAME.fullmatch(cell) for cell in cells) or len(set(cells)) < len(cells):
        return False
    columns = {cell.strip(): filled(column) for cell, *column in zip(first, *body, strict=False)}
    if any(are_ids(column) and not is_id(cell) for cell, column in columns.items()):
        return True
    are_words = all(is_label(re.sub(r"[./]", "_", cell)) for cell in cells)
    for label, column in columns.items():
        if are_labels(column):
            return are_words and label not in column and not is_id(label)
    return are_words and (by_words_alone or any(re.search(r"\w[_.]\w", cell) for cell in cells))


def are_labels(column: list[str]) -> bool:
    are_roles = share(lambda cell: len(cell) < 20 and is_role(cell), column) == 1
    return len(column) > 1 and (are_ids(column) or are_roles or (are_classes(column) and column[0].isascii()))
