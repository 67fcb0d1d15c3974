"""Tells a file's layout from its first lines, and refuses what it would misread."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise

from dbert.corpus.layouts import END_OF_UTTERANCE, Layout
from dbert.corpus.lines import Line
from dbert.corpus.quoting import whole_rows
from dbert.corpus.tables import sign_of_table
from dbert.errors import UserError
from dbert.storage import Location

_LIST_OF_STRINGS = re.compile(r'\[\s*(".*"\s*)?\]$')  # ["hello", "hi"]
_PIECE_OF_JSON = re.compile(
    r"[\[\]{},\s]+$"  # ],
    r'|[\[{\s]*\{\s*"'  # [{"turns"
    r'|\[\s*\[\s*"'  # [["hello"
    r'|"[^"]*"\s*:'  # "train":
    r'|.*"\]?,$'  # "hi"],
)
_DELIMITER_AFTER_TURN = re.compile(r'__eou__ *"?[,;|]', re.IGNORECASE)  # hi __eou__,greeting
_WAY_OUT = "save it in a layout that dbert reads (see `dbert prepare --help`), or name its layout with --format"


def detect_layout(source: Location, head: Sequence[Line]) -> Layout:
    rows = [row for row in whole_rows(head) if row.text]

    def share(has_mark: Callable[[str], object]) -> float:
        return sum(bool(has_mark(row.text)) for row in rows) / len(rows)

    def refusal(finding: str) -> UserError:
        return UserError(f"{source} {finding}; {_WAY_OUT}")

    if not rows:
        raise UserError(f"{source} is empty")
    if share(_LIST_OF_STRINGS.match) >= 0.5:
        return "jsonl"
    if share(_PIECE_OF_JSON.match) >= 0.5:
        raise refusal("is JSON, but not a list of strings a line")
    if sign := sign_of_table(rows):
        raise refusal(f"looks like a table: {sign}")
    if share(END_OF_UTTERANCE.search) >= 0.5:
        if share(_has_cell_beside_turns) >= 0.5:
            raise refusal("looks like a table: its lines have other columns beside the turns")
        if share(lambda text: END_OF_UTTERANCE.search(text, 0, len(text) - 1)) == 0 and len(rows) > 1:
            raise refusal("has one turn a line, each with __eou__")
        return "eou"
    if share(lambda text: "\t" in text) >= 0.5:
        return "tabs"
    if not _has_gap_between_texts(head):
        raise refusal("has no empty line, tab or __eou__ that would tell where a dialogue ends")
    return "blocks"


def _has_cell_beside_turns(text: str) -> bool:
    *turns, rest = END_OF_UTTERANCE.split(text)
    return "\t" in rest or any("\t" in turn.strip() for turn in turns) or bool(_DELIMITER_AFTER_TURN.search(text))


def _has_gap_between_texts(lines: Sequence[Line]) -> bool:
    numbers = [line.number for line in lines if line.text]
    return any(later > earlier + 1 for earlier, later in pairwise(numbers))
