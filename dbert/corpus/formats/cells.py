"""Splits a string that holds a whole dialogue: a JSON or Python list, turns with `__eou__`, or one turn per line."""

import ast
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from dbert.errors import excerpt
from dbert.messages.content import BadRecord

END_OF_UTTERANCE = re.compile("__eou__", re.IGNORECASE)

_END_OF_TURN = "__eot__"  # the Ubuntu corpus has several utterances in a turn
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""")
_LONGEST_PYTHON_LIST = 200_000  # parsing one takes a few hundred times its size in memory


def turns_in_cell(cell: str) -> list[Any]:
    if _is_list(cell):
        return _parse_list(cell.strip())
    if END_OF_UTTERANCE.search(cell):
        return split_at_eou(cell)
    return [line for line in cell.split("\n") if line.strip()]


def turns_in_cells(cells: list[Any]) -> list[Any]:
    """Flattens cells, each of which holds one turn or several, into one list of turns."""
    lists = (turns_in_cell(cell) if is_list_or_eou(cell) else cell for cell in cells)
    return [turn for item in lists for turn in (item if isinstance(item, list) else [item])]


def is_list_or_eou(cell: Any) -> bool:
    """Tells whether a cell is a serialized list or has `__eou__`: surer signs of several turns than a line break."""
    return isinstance(cell, str) and (_is_list(cell) or bool(END_OF_UTTERANCE.search(cell)))


def has_lines(cell: Any) -> bool:
    return isinstance(cell, str) and "\n" in cell.strip()


def split_at_eou(text: str) -> list[str]:
    *turns, rest = map(without_eou, text.split(_END_OF_TURN)) if _END_OF_TURN in text else END_OF_UTTERANCE.split(text)
    return [*turns, rest] if rest.strip() else turns


def without_eou(turn: str) -> str:
    return " ".join(part.strip() for part in END_OF_UTTERANCE.split(turn))


def _is_list(cell: str) -> bool:
    return cell.strip()[:2] in ('["', "['", "[{", "[[", "[]") and cell.rstrip()[-2:] in ('"]', "']", "}]", "]]", "[]")


def _parse_list(cell: str) -> list[Any]:
    with suppress(ValueError):
        return from_json(cell)
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        if not _PYTHON_STRING.sub("", cell[1:-1]).strip(" ,\n"):  # NumPy writes no commas
            return [ast.literal_eval(string) for string in _PYTHON_STRING.findall(cell)]
        if len(cell) <= _LONGEST_PYTHON_LIST:
            return list(ast.literal_eval(cell))
    raise BadRecord(f"{excerpt(cell)} is not a list as JSON or Python writes one")
