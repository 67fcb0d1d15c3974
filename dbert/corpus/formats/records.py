"""Defines a record, the part of a file with one dialogue, exchange or turn, and finds records within JSON values."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dbert.corpus import names
from dbert.corpus.layout import BY_COLUMN, split_names
from dbert.corpus.splits import parse_split

Key = str | int
Steps = tuple[str, ...]  # the path that --records gives, such as ("data", "*")
OnSkip = Callable[[tuple[Key, ...], int], None]  # gets the path and line of each list or object off that path

ANY, ANY_SPLIT = "*", "{split}"


class Record(NamedTuple):
    value: Any
    line: int
    path: tuple[Key, ...] = ()  # its keys from the top of the document; in a table, the number of empty rows before it


def steps_in(records: str | None) -> Steps:
    """Splits the path that `--records` gives into its steps."""
    return () if records in ("@", BY_COLUMN) else tuple(split_names(records, "."))


def step_matches(step: str, key: Key) -> bool:
    return step in (ANY, key) or (step == ANY_SPLIT and bool(parse_split(key)))


def items_of(value: Any) -> Iterable[tuple[Key, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def objects_within(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for _, child in items_of(value):
        yield from objects_within(child)


def keys_within(value: Any) -> set[str]:
    return set().union(*objects_within(value))


def walk(record: Record, steps: Steps, on_skip: OnSkip) -> Iterator[Record]:
    """Yields the records at the path `steps` in a parsed value, and reports the lists and objects that it skips."""
    if not steps:
        yield record
    for key, value in items_of(record.value) if steps else ():
        if step_matches(steps[0], key):
            yield from walk(Record(value, record.line, (*record.path, key)), steps[1:], on_skip)
        elif isinstance(value, list | dict):
            on_skip((*record.path, key), record.line)


def rows_of_columns(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Converts {"speaker": [0, 1], "utterance": ["hello", "hi"]} to rows. Returns None if no column holds text."""
    lists = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in columns.items()
        if isinstance(column, list) or (isinstance(column, dict) and all(map(str.isdigit, column)))
    }
    if not (texts := names.TEXT.among(lists) or names.exchange_keys(tuple(lists))[1] or names.CHOSEN.among(lists)):
        return None
    keys = [key for key, column in lists.items() if len(column) == len(lists[texts[0]])]
    return [dict(zip(keys, row, strict=True)) for row in zip(*(lists[key] for key in keys), strict=True)]


def rows_of_frame(frame: Any) -> list[dict[str, Any]]:
    """Returns the rows of a table that pandas wrote by column or with a separate header, or else an empty list."""
    parts = list(frame.values()) if isinstance(frame, dict) else []
    if len(parts) < 2 or not all(isinstance(part, list | dict) for part in parts):
        return []
    if isinstance(frame.get("columns"), list) and isinstance(frame.get("data"), list):
        rows = (row for row in frame["data"] if isinstance(row, list))
        return [dict(zip(map(str, frame["columns"]), row, strict=False)) for row in rows]
    found = rows_of_columns(frame)
    return found if found and len(found[0]) == len(frame) else []
