"""A record: the part of a file that holds one dialogue, one exchange or one turn. And the paths that lead to them."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from dbert.corpus.layout import BY_COLUMN, listed
from dbert.corpus.splits import split_spelt

Key = str | int
Steps = tuple[str, ...]  # of --records, such as ("data", "*")
Aside = Callable[[tuple[Key, ...], Any], None]  # is shown a value that the steps pass by, or its start, with its path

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


def walk(record: Record, steps: Steps, aside: Aside) -> Iterator[Record]:
    """The records at the end of the steps, in a value that is in memory."""
    if not steps:
        yield record
    elif not isinstance(record.value, list | dict):
        aside(record.path, record.value)
    for key, child in items_of(record.value) if steps else ():
        if takes(steps[0], key):
            yield from walk(Record(child, record.line, (*record.path, key)), steps[1:], aside)
        else:
            aside((*record.path, key), child)
