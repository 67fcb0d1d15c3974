"""Reads the labels that `--label_column` names: one in each turn, or one label or a list beside a record's turns."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.extract.expressions import compile_select
from dbert.corpus.formats.cells import is_list_or_eou, turns_in_cell
from dbert.corpus.layout import FileLayout
from dbert.errors import UserError, excerpt
from dbert.messages.content import BadRecord

_NUMBERS = re.compile(r"\[[-\d.\s]+\]|\d+(\s+\d+)+")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_PROBABILITY = re.compile(r"0(\.\d+)?|1|true|false", re.IGNORECASE)


def label_in(turn: dict[str, Any], key: str | None) -> str | None:
    return _class_name(value_in(turn, key)) if key else None


def value_in(record: Any, key: str) -> Any:
    """Returns the value at `key`, which may be a plain key or a JMESPath expression."""
    return record[key] if isinstance(record, dict) and key in record else _compile_key(key)(record)


def with_labels_of(record: Any, layout: FileLayout, dialogue: Dialogue) -> Dialogue:
    """Gives the record's labels to the turns, unless they have their own. A single label goes to the last turn."""
    key, turns = layout.label_column, dialogue.turns
    if not key or not turns or any(turn.label for turn in turns) or (value := value_in(record, key)) is None:
        return dialogue
    if (labels := as_list(value)) is None or layout.has_label_vectors:
        return dialogue._replace(turns=[*turns[:-1], turns[-1]._replace(label=_class_name(labels or value))])
    if len(labels) != len(turns):
        raise BadRecord(f"it has {len(turns)} turns, and {len(labels)} labels in {key}")
    positions = zip(turns, dialogue.positions or range(len(turns)), strict=True)
    return dialogue._replace(turns=[turn._replace(label=_class_name(labels[position])) for turn, position in positions])


def is_vector(labels: list[Any]) -> bool:
    """Tells whether each position in the list stands for a class, as in [0, 1, 0]."""
    return all(_PROBABILITY.fullmatch(str(_class_name(label))) for label in labels)


def _class_name(value: Any) -> str | None:
    """Returns a label as a class name. Several labels make one class in any order, and 1.50 is the same as 1.5."""
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(part, dict | list) for part in value)):
        raise BadRecord(f"its label is {excerpt(value)}; --label_column can pick a part of that by JMESPath")
    if isinstance(value, list):
        parts = list(filter(None, map(_class_name, value)))
        return ", ".join(parts if is_vector(parts) else sorted(parts)) or None
    text = "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()
    return text.rstrip("0").rstrip(".") if _DECIMAL.fullmatch(text) else text or None


def as_list(value: Any) -> list[Any] | None:
    """Returns a list, or parses a cell such as ["a", "b"], [a, None], [3 4] or 3 4. Returns None for other values."""
    if not isinstance(value, str):
        return value if isinstance(value, list) else None
    if _NUMBERS.fullmatch(cell := value.strip()):
        return cell.strip("[]").split()
    if cell[:1] + cell[-1:] == "[]" and is_list_or_eou(cell):
        return turns_in_cell(cell)
    if cell[:1] + cell[-1:] == "[]" and "," in cell:
        return [None if word.strip() == "None" else word.strip(" '\"") for word in cell[1:-1].split(",")]
    return None


@cache
def _compile_key(key: str) -> Callable[[Any], Any]:
    with suppress(UserError):  # most names with a space are no expression
        return compile_select(key)
    return lambda _: None
