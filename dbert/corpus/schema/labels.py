"""Finds `--label_column`, and hides it from detection, which could take it for speakers, ids or text."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dbert.corpus.apply.labels import value_in
from dbert.corpus.findings import Reading
from dbert.corpus.layout import Layout
from dbert.corpus.records import Record
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.names import key_named
from dbert.corpus.schema.spelling import lacks


def apart_from_labels(layout: Layout, sample: list[Record], reading: Reading) -> tuple[Layout, list[Record]]:
    """The layout has the column as the file spells it, if the labels are to be read."""
    if not (asked := layout.label_column):
        return layout, sample
    values = [record.value for record in sample]
    records = list(_records_within(values))
    keys = list(dict.fromkeys([*Columns(values).keys, *Columns(records).keys]))
    is_path = asked not in keys and any(mark in asked for mark in ".[") and not asked.isdigit()
    if is_path and any(value_in(value, asked) not in (None, []) for value in (*values, *records)):
        key: str | None = asked
    elif key := key_named(asked.strip(), keys):
        sample = [record._replace(value=_without(record.value, key)) for record in sample]
    elif reading.needs_labels:
        raise lacks("label_column", keys, reading)
    return replace(layout, label_column=key if reading.needs_labels else None), sample


def _records_within(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
    for child in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _records_within(child)


def _without(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _without(child, key) for name, child in value.items() if name != key}
    return [_without(child, key) for child in value] if isinstance(value, list) else value
