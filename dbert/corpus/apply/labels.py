"""The labels that `--label_column` names: one beside a turn, or one or a list of them beside a record's turns."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from dbert.corpus.apply.cells import is_marked_dialogue, turns_in_cell
from dbert.corpus.apply.expressions import selection
from dbert.corpus.dialogue import Transcript
from dbert.corpus.findings import BadRecord, glimpse
from dbert.corpus.schema.values import label_of
from dbert.errors import UserError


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
    return transcript._replace(labels=tuple(map(_class_of, labels)))


def _class_of(value: Any) -> str | None:
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(part, dict | list) for part in value)):
        raise BadRecord(f"its label is {glimpse(value)}; --label_column can pick a part of that by JMESPath")
    return None if isinstance(value, float) and math.isnan(value) else label_of(value) or None


def _as_list(value: Any) -> list[Any] | None:
    """In a cell, as JSON, Python or NumPy writes one: ["a", "b"], [3, 4] or [3 4]."""
    if isinstance(value, str) and (cell := value.strip())[:1] + cell[-1:] == "[]":
        if is_marked_dialogue(cell):
            return turns_in_cell(cell)
        words = cell[1:-1].split("," if "," in cell else None)
        return [None if word.strip() in ("null", "None", "nan") else word.strip(" '\"") for word in words]
    return value if isinstance(value, list) else None


@cache
def _search(key: str) -> Callable[[Any], Any]:
    with suppress(UserError):  # most names with a space are no expression
        return selection(key)
    return lambda _: None
