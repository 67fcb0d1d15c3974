"""JSON records need not all have the same keys, so one that matters may first come after the sample."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus.findings import Reading
from dbert.corpus.layout import Layout, as_flags, joined
from dbert.corpus.records import Record
from dbert.corpus.schema import names
from dbert.corpus.schema.spelling import lacks, stated_columns

_MOST_KEYS = 10_000  # they may be ids


def watching_keys(
    records: Iterable[Record], sample: list[Record], layout: Layout, reading: Reading
) -> Iterator[Record]:
    """Also refuses a flag that names a key which never comes."""
    known = _keys_in(sample, layout)
    for record in records:
        for key, value in _fields(record.value, known):
            if value not in (None, "", []):
                if len(known) < _MOST_KEYS:
                    known.add(key)
                if flags := _flags_for(key, layout, reading.settings):
                    problem = (
                        f"it has a {key}, unlike the first records; say how to read that, as with {as_flags(flags)}"
                    )
                    raise reading.error(record.line, problem)
        yield record
    for flag, keys in stated_columns(layout, reading):
        if not known.intersection(keys):
            raise lacks(flag, sorted(known), reading)


def awaits_keys(sample: list[Record], layout: Layout, reading: Reading) -> bool:
    """Whether a flag names a key that is still to come."""
    known = _keys_in(sample, layout)
    return any(known.isdisjoint(keys) for _, keys in stated_columns(layout, reading))


def _keys_in(sample: list[Record], layout: Layout) -> set[str]:
    known = {key for record in sample for key, _ in _fields(record.value, set())}
    if not layout.has_linked_rows:  # so far, they have all been empty
        known -= {key for key in known if key in names.PARENT and not any(_has(each.value, key) for each in sample)}
    return known


def _has(value: Any, key: str) -> bool:
    return any(name == key and field is not None for name, field in _fields(value, set()))


def _fields(value: Any, known: set[str]) -> Iterator[tuple[str, Any]]:
    """Of the record and of its turns, where they have any that is not known."""
    parts = value.values() if isinstance(value, dict) else [value]
    for row in (value, *(item for part in parts if type(part) is list for item in part)):
        if type(row) is dict and not known.issuperset(row):
            yield from ((key, field) for key, field in row.items() if key not in known)


def _flags_for(key: str, layout: Layout, asked: Layout) -> dict[str, Any]:
    if key in names.SPLIT and not layout.split_column:
        return {"split_column": key}
    if (key in names.WEIGHT or key in names.VERDICT) and key not in names.REPLY and not layout.weight_column:
        return {"weight_column": key}
    if key in names.PARENT and layout.has_a_turn_a_row and not (layout.parent_column or layout.order_by):
        return {"parent_column": key}
    if key in names.HISTORY and layout.reply_column and not (asked.context_column or key in str(layout.context_column)):
        return {"context_column": f"{joined([key])},{layout.context_column}"}
    if key in names.REPLY and layout.select and not (asked.select or layout.reply_column):
        return {"select": f"[{layout.select}, {key}][]"}
    return {}
