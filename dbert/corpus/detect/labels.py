"""Finds `--label_column`, and hides it from detection, which could take it for speakers, ids or text."""

from dataclasses import replace
from typing import Any

from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import Purpose, Sample
from dbert.corpus.detect.spelling import lacks
from dbert.corpus.extract.dialogues import record_reader
from dbert.corpus.extract.labels import as_list, is_vector, value_in
from dbert.corpus.formats.records import Record, records_within
from dbert.corpus.label_files import label_file_of
from dbert.corpus.layout import FileLayout
from dbert.corpus.names import key_named
from dbert.corpus.reading import NoDialogues
from dbert.messages.content import BadRecord


def with_label_file(sample: Sample, layout: FileLayout) -> FileLayout:
    is_wanted = layout.format == "eou" and sample.purpose == Purpose.LABELLING
    return replace(layout, label_file=label_file_of(sample.file.name, layout.label_column or "") if is_wanted else None)


def apart_from_labels(sample: Sample, records: list[Record], layout: FileLayout) -> tuple[FileLayout, list[Record]]:
    """The layout has the column as the file spells it, if the labels are to be read."""
    if not (asked := layout.label_column):
        return layout, records
    values, needs_labels = [record.value for record in records], sample.purpose == Purpose.LABELLING
    inner = list(records_within(values))
    keys = list(dict.fromkeys([*Columns(values).keys, *Columns(inner).keys]))
    is_path = asked not in keys and any(mark in asked for mark in ".[") and not asked.isdigit()
    if is_path and any(value_in(value, asked) not in (None, []) for value in (*values, *inner)):
        key: str | None = asked
    elif key := key_named(asked.strip(), keys):
        records = [record._replace(value=_without(record.value, key)) for record in records]
    elif needs_labels:
        raise NoDialogues(lacks(sample, "label_column", keys))
    return replace(layout, label_column=key if needs_labels else None), records


def with_label_vectors(records: list[Record], layout: FileLayout) -> FileLayout:
    """Lists such as [0, 1, 0] are one-hot if they all have one length, and so do not fit the turns."""
    if not layout.label_column or layout.has_a_turn_a_row:
        return layout
    try:
        lists = [as_list(value_in(record.value, layout.label_column)) or [] for record in records]
        if len(set(map(len, lists))) == 1 and len(lists[0]) > 1 and all(map(is_vector, lists)):
            read = record_reader(replace(layout, label_column=None))
            sizes = {len(each.turns) for record in records for each in read(record.value)}
            return replace(layout, has_label_vectors=sizes != {len(lists[0])})
    except BadRecord:
        pass  # it is named by its line when the file is read
    return layout


def _without(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return {name: _without(child, key) for name, child in value.items() if name != key}
    return [_without(child, key) for child in value] if isinstance(value, list) else value
