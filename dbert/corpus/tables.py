"""Tells a table, whose header and labels would be read as speech, from plain dialogues."""

import re
from collections.abc import Callable, Sequence

from dbert.corpus.lines import Line
from dbert.corpus.quoting import cells_of

_DELIMITER = re.compile(r"[,;|](?! )")  # 7,hello (in prose, a space follows)
_COLUMN_NAME = re.compile(  # post, Dialogue_ID, Input Text, turn 2
    r"(?:(?:id|index|dialog(?:ue)?|conv(?:ersation)?|session|turn|utterance|sentence|text|message|content|speaker|role"
    r"|user|assistant|context|history|post|comment|response|reply|query|question|answer|prompt|completion|input|output"
    r"|source|target|src|tgt|label|act|emotion|topic|问题?|回?答|回复|上文|下文)s?[ _]?\d*){1,2}",
    re.IGNORECASE,
)
_WORD = re.compile(r"\w+:?", re.ASCII)  # Phoebe, USER:
_ID = re.compile(r"(?=.*\d)(?:[\w.:/#-]+|[\d .,:/\[\]-]+)", re.ASCII)  # MUL0.json, user0_0, 0.5, 2024-01-02 10:00
_ROWS_TO_FIND_A_HEADER_IN = 3  # a title may stand above it
_ROWS_TO_JUDGE_WORDS = 4

Rows = dict[int, list[str]]  # cells, by line number


def sign_of_table(lines: Sequence[Line]) -> str | None:
    """What gives the table away, if it is one. No line is empty."""

    def split_by(split: Callable[[str], list[str]]) -> Rows:
        rows = {line.number: [cell.strip('"') for cell in split(line.text) if cell.strip('" ')] for line in lines}
        return {number: cells for number, cells in rows.items() if len(cells) > 1}

    for rows in (split_by(cells_of), split_by(_DELIMITER.split)):
        for line in lines[:_ROWS_TO_FIND_A_HEADER_IN]:
            if _is_header(rows.get(line.number, [])):
                return f"line {line.number} names its columns"
        if len(rows) >= len(lines) / 2:
            last_column = [cells[-1] for cells in rows.values()]  # rows differ in length
            for column in (*zip(*rows.values(), strict=False), last_column):
                if _are_ids(column) or _are_names(column):
                    return f"a column holds ids, speakers or labels, such as {column[0][:40]!r} in line {min(rows)}"
    if _are_ids(first_words := [_DELIMITER.split(line.text.split()[0])[0] for line in lines]):
        return f"its lines start with ids, such as {first_words[0][:40]!r} in line {lines[0].number}"
    return None


def _is_header(cells: list[str]) -> bool:
    known = sum(bool(_COLUMN_NAME.fullmatch(cell.strip())) for cell in cells)
    return known >= 2 or (known == 1 and all(map(_WORD.fullmatch, cells)))


def _are_ids(column: Sequence[str]) -> bool:
    return len(column) > 1 and _nearly_all_match(_ID, column)


def _are_names(column: Sequence[str]) -> bool:
    has_few_values = len(set(column)) <= max(2, len(column) // 100)
    return len(column) >= _ROWS_TO_JUDGE_WORDS and (has_few_values or _nearly_all_match(_WORD, column))


def _nearly_all_match(pattern: re.Pattern[str], column: Sequence[str]) -> bool:
    return sum(bool(pattern.fullmatch(cell.strip())) for cell in column) >= 0.9 * len(column)
