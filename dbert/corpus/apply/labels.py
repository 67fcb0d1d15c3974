"""The labels that `--label_column` names: one beside a turn, or one or a list of them beside a record's turns."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from dbert.corpus.apply.cells import is_marked_dialogue, turns_in_cell
from dbert.corpus.apply.expressions import selection
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, glimpse
from dbert.corpus.schema.values import filled, label_of
from dbert.errors import UserError

_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null"}  # as R, Excel and pandas write it. "none" is often a class.
_NUMBERS = re.compile(r"\[[-\d.\s]+\]|\d+(\s+\d+)+")


def label_in(turn: dict[str, Any], key: str | None) -> str | None:
    return _class_of(value_in(turn, key)) if key else None


def value_in(record: Any, key: str) -> Any:
    """`key` may be a JMESPath expression."""
    return record[key] if isinstance(record, dict) and key in record else _search(key)(record)


def with_labels_of(record: Any, key: str | None, transcript: Transcript) -> Transcript:
    """A single label goes to the last turn. Those that the turns have themselves come first."""
    if not key or any(transcript.labels) or not transcript.turns or (value := value_in(record, key)) is None:
        return transcript
    labels, turns = _as_list(value), len(transcript.turns)
    if labels is None:
        return transcript._replace(labels=(*[None] * (turns - 1), _class_of(value)))
    if len(labels) != turns:
        raise BadRecord(f"it has {turns} turns, and {len(labels)} labels in {key}")
    return transcript._replace(labels=tuple(_class_of(labels[place]) for place in transcript.places or range(turns)))


def _class_of(value: Any) -> str | None:
    """Several labels of one turn make one class, in any order."""
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(part, dict | list) for part in value)):
        raise BadRecord(f"its label is {glimpse(value)}; --label_column can pick a part of that by JMESPath")
    label = label_of(sorted(filled(value)) if isinstance(value, list) else value)
    return label if label and label.lower() not in _MISSING else None


def _as_list(value: Any) -> list[Any] | None:
    """In a cell, as JSON, Python, NumPy or DailyDialog writes one: ["a", "b"], [a, None], [3 4] or 3 4."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else None
    if _NUMBERS.fullmatch(cell := value.strip()):
        return cell.strip("[]").split()
    if cell[:1] + cell[-1:] == "[]" and is_marked_dialogue(cell):
        return turns_in_cell(cell)
    if cell[:1] + cell[-1:] == "[]" and "," in cell:
        return [None if word.strip() == "None" else word.strip(" '\"") for word in cell[1:-1].split(",")]
    return None


@cache
def _search(key: str) -> Callable[[Any], Any]:
    with suppress(UserError):  # most names with a space are no expression
        return selection(key)
    return lambda _: None
