"""Tells a file's layout from its first lines, and refuses what it would misread."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from dbert.corpus.layouts import END_OF_UTTERANCE, Layout
from dbert.corpus.lines import Line
from dbert.errors import UserError
from dbert.storage import Location

_LIST_OF_STRINGS = re.compile(r'\[\s*(".*"\s*)?\]$')
_PIECE_OF_JSON = re.compile(r'[\[\]{},\s]+$|[\[{\s]*\{\s*"|\[\s*\[\s*"|"[^"]*"\s*:|.*"\]?,$')
_COLUMN_NAMES = re.compile(
    r"((dialog(ue)?|conv(ersation)?|turn|utterance|session)[ _]?)?id|speaker|role|text|utterance|context|response|reply"
    r"|query|question|answer|turn[ _]?\d+",
    re.IGNORECASE,
)
_ROWS_TO_JUDGE_A_COLUMN = 4
_WAY_OUT = "save it in a layout that dbert reads (see `dbert prepare --help`), or name its layout with --format"


def detect_layout(source: Location, head: Sequence[Line]) -> Layout:
    texts = [line.text for line in head if line.text]

    def share(has_mark: Callable[[str], object]) -> float:
        return sum(bool(has_mark(text)) for text in texts) / len(texts)

    def refusal(finding: str) -> UserError:
        return UserError(f"{source} {finding}; {_WAY_OUT}")

    if not texts:
        raise UserError(f"{source} is empty")
    if share(_LIST_OF_STRINGS.match) >= 0.5:
        return "jsonl"
    if share(_PIECE_OF_JSON.match) >= 0.5:
        raise refusal("is JSON, but not a list of strings a line")
    if share(END_OF_UTTERANCE.search) >= 0.5:
        if share(lambda text: END_OF_UTTERANCE.search(text, 0, len(text) - 1)) == 0 and len(texts) > 1:
            raise refusal("has one turn a line, each with __eou__")
        return "eou"
    if share(lambda text: "\t" in text) >= 0.5:
        if _is_table([text.split("\t") for text in texts if "\t" in text]):
            raise refusal("looks like a table with a header, ids or speakers, which would be read as turns")
        return "tabs"
    if _is_table([re.split("[,;]", text) for text in texts[:1]]):
        raise refusal("looks like a table with a header")
    if not _has_gap_between_texts(head):
        raise refusal("has no empty line, tab or __eou__ that would tell where a dialogue ends")
    return "blocks"


def _has_gap_between_texts(lines: Sequence[Line]) -> bool:
    numbers = [line.number for line in lines if line.text]
    return any(later > earlier + 1 for earlier, later in pairwise(numbers))


def _is_table(rows: Sequence[list[str]]) -> bool:
    """True if the first row names columns, or a column holds numbers or a few labels rather than speech."""
    if sum(bool(_COLUMN_NAMES.fullmatch(cell.strip(' "'))) for cell in rows[0]) >= 2:
        return True
    if len(rows) < _ROWS_TO_JUDGE_A_COLUMN:
        return False
    for column in zip(*rows, strict=False):
        numbers = sum(cell.strip().isdigit() for cell in column)
        labels = set(column)
        if numbers >= 0.9 * len(column) or len(labels) <= max(2, len(column) // 100):
            return True
    return False
