"""A record is the part of a file that holds one dialogue, one exchange or one turn. Steps lead to those in JSON."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dbert.corpus import names
from dbert.corpus.layout import BY_COLUMN, listed
from dbert.corpus.splits import split_spelt

Key = str | int
Steps = tuple[str, ...]  # of --records, such as ("data", "*")
Aside = Callable[[tuple[Key, ...], int], None]  # is told the path and line of each list or object that steps pass by

ANY, ANY_SPLIT = "*", "{split}"


class Record(NamedTuple):
    value: Any
    line: int
    path: tuple[Key, ...] = ()  # from the top of the document; in a table, the number of empty rows before it


def steps_in(records: str | None) -> Steps:
    return () if records in ("@", BY_COLUMN) else tuple(listed(records, "."))


def takes(step: str, key: Key) -> bool:
    return step in (ANY, key) or (step == ANY_SPLIT and bool(split_spelt(key)))


def items_of(value: Any) -> Iterable[tuple[Key, Any]]:
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()


def records_within(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for _, child in items_of(value):
        yield from records_within(child)


def keys_within(value: Any) -> set[str]:
    return set().union(*records_within(value))


def walk(record: Record, steps: Steps, aside: Aside) -> Iterator[Record]:
    """Yields the records at the end of the steps, in a value that is in memory."""
    if not steps:
        yield record
    for key, value in items_of(record.value) if steps else ():
        if takes(steps[0], key):
            yield from walk(Record(value, record.line, (*record.path, key)), steps[1:], aside)
        elif isinstance(value, list | dict):
            aside((*record.path, key), record.line)


def rows_of_columns(columns: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Undoes {"speaker": [0, 1], "utterance": ["hello", "hi"]}, as datasets and pandas store a list of records."""
    lists = {
        key: list(column.values()) if isinstance(column, dict) else column
        for key, column in columns.items()
        if isinstance(column, list) or (isinstance(column, dict) and all(map(str.isdigit, column)))
    }
    if not (texts := names.TEXT.among(lists) or names.exchange_in(tuple(lists))[1] or names.CHOSEN.among(lists)):
        return None
    keys = [key for key, column in lists.items() if len(column) == len(lists[texts[0]])]
    return [dict(zip(keys, row, strict=True)) for row in zip(*(lists[key] for key in keys), strict=True)]


def rows_of_frame(frame: Any) -> list[dict[str, Any]]:
    """Gives the rows of a table that pandas wrote by column, or with its header apart."""
    parts = list(frame.values()) if isinstance(frame, dict) else []
    if len(parts) < 2 or not all(isinstance(part, list | dict) for part in parts):
        return []
    if isinstance(frame.get("columns"), list) and isinstance(frame.get("data"), list):
        rows = (row for row in frame["data"] if isinstance(row, list))
        return [dict(zip(map(str, frame["columns"]), row, strict=False)) for row in rows]
    found = rows_of_columns(frame)
    return found if found and len(found[0]) == len(frame) else []
